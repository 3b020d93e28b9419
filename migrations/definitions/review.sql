-- Corrections and the decision log.

-- The trigger function of append-only tables.
create or replace function sluis.reject_modification() returns trigger language plpgsql as $$
begin
    raise 'sluis.% is append-only', tg_table_name;
end $$;

-- Inserts the next revision of action `id` and returns its id, or null if that revision exists.
create or replace function sluis.create_revision(
    id bigint, payload jsonb, author text, reason text
) returns bigint language plpgsql as $$
declare
    previous sluis.actions;
    op sluis.operations;
    offer sluis.offer;
    payload_bytes bytea := convert_to(payload::text, 'UTF8');
    revision_id bigint;
    error text;
begin
    select * into previous from sluis.actions a where a.id = create_revision.id;
    select * into op from sluis.operations o where o.id = previous.operation_id;
    offer.business_key := previous.business_key;
    offer.payload := payload;
    error := sluis.validate_offer(offer, op, octet_length(payload_bytes));
    if error is not null then
        perform sluis.raise_invalid_offer(error, 1);
    end if;

    insert into sluis.actions as a (
        id, not_before, operation_id, revision, ordinal, pool, priority, business_key,
        idempotency_key, source_version, via, owner, reason, corrected_by, payload_hash, payload, after
    ) values (
        nextval('sluis.action_ids'), previous.not_before, op.id, previous.revision + 1,
        previous.ordinal, previous.pool, previous.priority, previous.business_key,
        sluis.build_idempotency_key(
            previous.business_key, op.name, previous.revision + 1, op.sets_value, previous.source_version),
        previous.source_version, 'a correction from ' || author, previous.owner, reason, author,
        sha256(payload_bytes), payload, previous.after
    )
    on conflict on constraint actions_unique_revision do nothing
    returning a.id into revision_id;

    -- The dependency evaluation applies `after` and `not_before`.
    insert into sluis.queue (action_id, operation_id, pool, priority, work_kind, state)
    select revision_id, op.id, previous.pool, previous.priority, 'turn', 'received'
    where revision_id is not null;
    return revision_id;
end $$;
