-- Restore detection and erasure.

-- Returns the identifiers that distinguish this database from a copy, as far as they are readable.
create or replace function sluis.get_database_identity() returns text language plpgsql as $$
declare
    cluster_identity text;
begin
    begin
        select format('cluster %s, timeline %s', system_identifier,
            left(pg_walfile_name(pg_current_wal_lsn()), 8))
        into cluster_identity from pg_control_system();
    exception when insufficient_privilege or feature_not_supported or object_not_in_prerequisite_state then
        cluster_identity := 'an unknown cluster';
    end;
    return format('%s, database %s, table %s', cluster_identity,
        (select oid from pg_database where datname = current_database()), to_regclass('sluis.actions')::oid);
end $$;

-- Places a `restored` hold on everything if the database identity differs from the stored one.
create or replace function sluis.detect_restore() returns void language sql
begin atomic
    with inserted as (
        insert into sluis.holds as h (scope, cause, hold_reason, author)
        select '"everything"', 'restored',
            format('the database identity changed from %s to %s',
                database_identity, sluis.get_database_identity()),
            'sluis'
        from sluis.ledger_state where database_identity <> sluis.get_database_identity()
        on conflict (scope, cause) where lifted_at is null do update
            set stage = 0, members = '{}', hold_reason = excluded.hold_reason where h.stage > 0
        returning id, hold_reason
    )
    insert into sluis.hold_events (hold_id, author, kind, event)
    select id, 'sluis', 'placed', 'held: ' || hold_reason from inserted;
end;

-- Erases the payloads and bodies of the closed actions in `action_ids`, and retains their history.
-- Returns the number of erased actions.
create or replace function sluis.erase_actions(
    action_ids bigint[]
) returns integer language plpgsql as $$
declare
    erased_ids bigint[];
begin
    with erased as (
        update sluis.actions a set payload = '{}', erased_at = now()
        where id = any(action_ids) and erased_at is null
            and not exists (select from sluis.queue where action_id = a.id)
            and not exists (select from sluis.review_items where action_id = a.id and closed_at is null)
        returning id
    )
    select coalesce(array_agg(id), '{}') into erased_ids from erased;

    update sluis.batches b set body = ''
    from (
        select distinct (detail -> 'batch' ->> 'leader')::bigint, (detail -> 'batch' ->> 'mark')::integer
        from sluis.transitions where action_id = any(erased_ids) and detail::text like '%"batch":{%'
    ) batch (leader, intent_seq)
    where (b.leader, b.intent_seq) = (batch.leader, batch.intent_seq);
    -- The detail of a decision, which has its author and reason, is retained.
    update sluis.transitions set body = null,
        detail = case when detail ->> 'author' is not null then detail end
    where action_id = any(erased_ids);
    update sluis.late_responses set detail = '{}' where action_id = any(erased_ids);
    update sluis.deliveries set former_payload = null where action_id = any(erased_ids);
    update sluis.review_items set payload = null, note = 'erased' where action_id = any(erased_ids);
    return cardinality(erased_ids);
end $$;
