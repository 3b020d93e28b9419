-- Offers for an action that already exists.

-- Returns whether this ledger has no record of a write that may have been applied. After a restore
-- that is no proof: see sluis.is_certainly_unsent.
create or replace function sluis.is_recorded_as_unsent(queue_row sluis.queue) returns boolean
language sql immutable
return not (queue_row).may_exist and (queue_row).state <> 'write_unconfirmed';

-- Returns whether the action cannot have been applied. False from the detection of a restore until
-- its recovery is closed, and after that for each action that was created before the close.
create or replace function sluis.is_certainly_unsent(queue_row sluis.queue) returns boolean
language plpgsql stable as $$
begin
    return sluis.is_recorded_as_unsent(queue_row)
        and not exists (select from sluis.holds where cause = 'restored' and lifted_at is null)
        and not exists (
            select from sluis.ledger_state
            where recovering_since is not null
                or recovered_at > (select created_at from sluis.actions where id = queue_row.action_id)
        );
end $$;

-- Replaces the payload of `existing`. Returns false if it has a write intent or is not certainly
-- unsent.
create or replace function sluis.replace_payload(
    existing sluis.actions, offer sluis.offer, offer_hash bytea
) returns boolean language plpgsql as $$
declare
    updated_row sluis.queue;
begin
    -- Incrementing `seq` fences out a lookup that is running on the old payload. An action with
    -- predecessors evaluates them again, which also restores their ids in the checkpoint.
    update sluis.queue q set
        seq = q.seq + 1, payload_version = q.payload_version + 1, leased_by = null, target_id = null,
        -- An approval remains valid only while the payload hash is unchanged.
        checkpoint = case when offer_hash = existing.payload_hash then (
            select json_object_agg(key, value) from json_each(q.checkpoint)
            where key in ('released', 'waived', 'decided')
        ) end,
        work_kind = case when existing.after is null then 'write' else 'turn' end::sluis.work_kind,
        -- The state machine derives `work_kind` from `state` and `reason`, so they must imply it.
        reason = case
            when q.work_kind = 'turn' and q.state = 'needs_review' then q.reason
            when existing.after is not null and q.state <> 'received' then 'awaits_predecessor'
            else 'replaced'
        end,
        state = case when q.work_kind = 'turn' or q.state = 'retry_wait' then q.state else 'queued' end,
        -- With `after`, the dependency evaluation applies `not_before`.
        wake_at = case when existing.after is null and existing.not_before > now()
            then existing.not_before end
    where q.action_id = existing.id and q.first_intent_seq is null and sluis.is_certainly_unsent(q)
    returning * into updated_row;
    if not found then
        return false;
    end if;
    update sluis.actions a set
        payload = offer.payload, payload_hash = offer_hash, source_version = offer.source_version,
        payload_version = updated_row.payload_version
    where a.id = existing.id;
    insert into sluis.transitions (action_id, at, seq, attempts, state, reason)
    values (
        existing.id, clock_timestamp(), updated_row.seq, updated_row.attempts, updated_row.state,
        case when updated_row.state = 'needs_review' then updated_row.reason else 'replaced' end
    );
    return true;
end $$;

-- Records a source version that did not replace the payload, for the source check before a write.
create or replace function sluis.record_later_version(
    id bigint, version text, is_different boolean
) returns void language sql
begin atomic
    update sluis.queue set later_version = version, later_differs = is_different
    where action_id = id and version is not null
        and (sluis.compare_versions(version, later_version) < 0) is not true;
end;

-- Closes an open action with `state`. Returns false if the ledger shows that it may have been
-- applied, or if it is rejected.
create or replace function sluis.finalize_unsent(
    id bigint, state sluis.state, reason text, target_id text
) returns boolean language plpgsql as $$
declare
    deleted_row sluis.queue;
begin
    delete from sluis.queue q
    where q.action_id = id and sluis.is_recorded_as_unsent(q) and q.state <> 'rejected'
    returning * into deleted_row;
    if not found then
        return false;
    end if;
    insert into sluis.transitions (action_id, at, seq, attempts, state, reason, target_id)
    values (id, clock_timestamp(), deleted_row.seq + 1, deleted_row.attempts, state, reason, target_id);
    insert into sluis.pending_wakeups select id where deleted_row.awaited;
    perform sluis.publish_outcomes(array[id], array[deleted_row.seq + 1]);
    return true;
end $$;

-- Sends action `id` to review as in doubt, if only a restore prevents its withdrawal. In that state
-- a lookup match verifies the action, and nothing but a decision sends it.
create or replace function sluis.review_uncertain_withdrawal(id bigint) returns void
language plpgsql as $$
declare
    queue_row sluis.queue;
begin
    select * into queue_row from sluis.queue q
    where q.action_id = id and q.state not in ('failed', 'rejected')
        and sluis.is_recorded_as_unsent(q) and not sluis.is_certainly_unsent(q)
    for update;
    if not found then
        return;
    end if;
    update sluis.queue set
        seq = seq + 1, state = 'needs_review', reason = 'outcome_unknown', work_kind = 'recheck',
        since = now(), wake_at = null, waits_for = null, leased_by = null, awaited = false,
        in_doubt = true, may_exist = true,
        checkpoint = (
            select json_object_agg(key, value) from (
                select * from json_each(queue_row.checkpoint)
                where key not in ('step', 'doubt', 'key', 'search', 'fruitless_since')
                union all
                select * from json_each(json_build_object(
                    'step', 'look_up',
                    'doubt', json_build_object('ended', now(), 'absent', false, 'released', false)))
            ) fields
        )
    where action_id = id;
    insert into sluis.transitions (
        action_id, at, seq, attempts, state, intermediate_state, reason, detail
    ) values (
        id, clock_timestamp(), queue_row.seq + 1, queue_row.attempts, 'needs_review',
        case when queue_row.state = 'queued' then 'processing'::sluis.state end, 'outcome_unknown',
        json_build_object('note', 'withdrawn during a recovery; it may have been sent after the backup')
    );
    insert into sluis.pending_wakeups select id where queue_row.awaited;
    perform sluis.publish_outcomes(array[id], array[queue_row.seq + 1]);
end $$;

-- Applies an offer with `withdraw` or `exists_as`, and returns its outcome.
create or replace function sluis.withdraw_or_import(
    existing sluis.actions, offer sluis.offer
) returns text language plpgsql as $$
begin
    if offer.withdraw and sluis.compare_versions(offer.source_version, existing.source_version) < 0 then
        return 'outdated';
    elsif offer.withdraw then
        perform from sluis.queue q
        where q.action_id = existing.id and sluis.is_certainly_unsent(q) for update;
        if found and sluis.finalize_unsent(existing.id, 'cancelled', 'withdrawn', null) then
            return 'withdrawn';
        end if;
        perform sluis.review_uncertain_withdrawal(existing.id);
        perform sluis.record_later_version(existing.id, offer.source_version, false);
        return (
            select case when state in ('cancelled', 'rejected') then 'known' else 'too_late' end
            from sluis.ledger where id = existing.id
        );
    elsif sluis.finalize_unsent(existing.id, 'verified', 'imported', offer.exists_as) then
        return 'imported';
    end if;
    return (
        select case when target_id = offer.exists_as then 'known' else 'conflict' end
        from sluis.ledger where id = existing.id
    );
end $$;

-- Applies `offer` to `existing`, records the delivery, and opens a review item for a conflict.
create or replace function sluis.handle_redelivery(
    existing sluis.actions, offer sluis.offer, op sluis.operations, via text
) returns sluis.receipt language plpgsql as $$
declare
    offer_hash bytea := sha256(convert_to(offer.payload::text, 'UTF8'));
    version_order integer;
    is_replaced boolean := false;
    same_dependencies boolean := nullif(offer.after, '[]') is not distinct from existing.after;
    outcome text := case when same_dependencies then 'known' else 'conflict' end;
    note text := 'a later offer has values that would change the request';
begin
    if offer.withdraw or offer.exists_as is not null then
        outcome := sluis.withdraw_or_import(existing, offer);
        note := format('an offer has exists_as %s, which is not the target id', offer.exists_as);
        offer_hash := sha256(offer_hash || convert_to(coalesce(offer.exists_as, ''), 'UTF8'));
    elsif existing.erased_at is not null then
        -- The stored payload is erased, so it cannot be compared.
        outcome := 'known';
    elsif existing.revision > 1 and exists (
        select from sluis.actions earlier
        where business_key = existing.business_key and operation_id = op.id and ordinal = existing.ordinal
            and revision < existing.revision and not sluis.has_changed_fields(earlier, offer, op)
    ) then
        -- A redelivery of an earlier revision must not revert a correction.
        perform sluis.record_later_version(existing.id, offer.source_version, false);
        outcome := 'known';
    else
        if offer.source_version <> existing.source_version and not op.sets_value then
            -- The lock serializes concurrent offers, so each is compared with the latest version.
            select * into existing from sluis.actions where id = existing.id for no key update;
            version_order := sluis.compare_versions(offer.source_version, existing.source_version);
            if version_order > 0 and same_dependencies and existing.revision = 1 then
                is_replaced := sluis.replace_payload(existing, offer, offer_hash);
            end if;
        end if;

        if (offer_hash <> existing.payload_hash or op.reads ? 'source_version')
            and sluis.has_changed_fields(existing, offer, op)
        then
            outcome := case
                when is_replaced then 'replaced'
                when version_order < 0 and exists (
                    select from sluis.queue where action_id = existing.id and first_intent_seq is null
                ) then 'outdated'
                else 'conflict'
            end;
        end if;
        -- An action that an import or a withdrawal created has no payload to conflict with.
        if outcome = 'conflict' and exists (
            select from sluis.ledger where id = existing.id
                and (reason = 'imported' or (reason = 'withdrawn' and (version_order > 0) is not true))
        ) then
            outcome := 'known';
        end if;
        if version_order > 0 and not is_replaced then
            perform sluis.record_later_version(existing.id, offer.source_version, outcome = 'conflict');
        end if;
    end if;

    if outcome = 'conflict' then
        insert into sluis.review_items (action_id, note, source_version, payload, dedup_key)
        values (existing.id, note, offer.source_version, offer.payload, offer_hash)
        on conflict do nothing;
    end if;
    insert into sluis.deliveries (
        action_id, via, event_id, source_version, payload_hash, outcome,
        former_version, former_payload
    ) values (
        existing.id, via, offer.event_id, offer.source_version, offer_hash, outcome,
        case when is_replaced then existing.source_version end,
        case when is_replaced then existing.payload end
    );
    return (existing.id, outcome)::sluis.receipt;
end $$;
