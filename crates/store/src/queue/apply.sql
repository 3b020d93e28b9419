-- `previous` locks the queue row of change `c` if it is unlocked and matches the fence. The join
-- on `ctid` skips a row that was updated after the statement began.
with closed as (
    delete from sluis.queue q
    using (
        select unnest($1::bigint[]) as id, unnest($2::integer[]) as fence_seq,
            unnest($3::uuid[]) as worker, unnest($4::integer[]) as seq
    ) c
    cross join lateral (
        select ctid, awaited, state, reason, in_doubt from sluis.queue
        where action_id = c.id and seq = c.fence_seq and leased_by is not distinct from c.worker
        for update skip locked
    ) previous
    where q.ctid = previous.ctid
    returning c.id, c.seq, previous.awaited as wakes_waiters, true as is_outcome
),
updated as (
    update sluis.queue q set
        seq = c.seq, state = c.state, work_kind = c.work_kind, reason = c.reason, since = c.since,
        attempts = c.attempts, target_id = c.target_id, first_intent_seq = c.first_intent_seq,
        wake_at = case when c.dormant then 'infinity' else c.wake_at end,
        leased_by = case when c.leased then $9::uuid end,
        in_doubt = c.in_doubt, checkpoint = c.checkpoint, may_exist = c.may_exist, waits_for = null,
        -- Only these changes can matter to an action that waits for this one.
        awaited = previous.awaited and (c.state, c.reason, c.in_doubt)
            is not distinct from (previous.state, previous.reason, previous.in_doubt)
    from (
        select unnest($5::bigint[]) as id, unnest($6::integer[]) as fence_seq,
            unnest($7::uuid[]) as worker, unnest($8::integer[]) as seq,
            unnest($10::text[])::sluis.state as state, unnest($11::text[])::sluis.work_kind as work_kind,
            unnest($12::text[]) as reason, unnest($13::timestamptz[]) as since,
            unnest($14::integer[]) as attempts, unnest($15::text[]) as target_id,
            unnest($16::timestamptz[]) as wake_at, unnest($17::boolean[]) as dormant,
            unnest($18::boolean[]) as leased, unnest($19::integer[]) as first_intent_seq,
            unnest($20::boolean[]) as in_doubt, unnest($21::text[])::json as checkpoint,
            unnest($22::boolean[]) as may_exist
    ) c
    cross join lateral (
        select ctid, awaited, state, reason, in_doubt from sluis.queue
        where action_id = c.id and seq = c.fence_seq and leased_by is not distinct from c.worker
        for update skip locked
    ) previous
    where q.ctid = previous.ctid
    returning c.id, c.seq, previous.awaited and not q.awaited,
        sluis.needs_review(c.state)
            and (c.state, c.reason) is distinct from (previous.state, previous.reason)
),
changed as (table closed union all table updated),
logged as (
    insert into sluis.transitions (
        action_id, at, seq, attempts, state, intermediate_state, reason, target_id, detail, body
    )
    select * from (
        select unnest($23::bigint[]) as id, unnest($24::timestamptz[]), unnest($25::integer[]),
            unnest($26::integer[]), unnest($27::text[])::sluis.state,
            unnest($28::text[])::sluis.state, unnest($29::text[]), unnest($30::text[]),
            unnest($31::text[])::json, unnest($32::bytea[])
    ) entries
    -- `is true` makes this a hash lookup instead of a loop over all pairs.
    where (id in (select id from changed)) is true
)
select coalesce(array_agg(id), '{}') as "updated_ids!", array_agg(id) filter (where wakes_waiters) as awaited_ids,
    array_agg(id) filter (where is_outcome) as outcome_ids, array_agg(seq) filter (where is_outcome) as outcome_seqs
from changed
