-- Every action as it stands now.
create view sluis.ledger as
select
    a.id,
    o.name as operation,
    a.business_key,
    a.idempotency_key,
    a.revision,
    a.pool::text as pool,
    coalesce(q.state, t.state)::text as state,
    case when t.seq is null then a.reason else t.reason end as reason,
    coalesce(a.owner, o.owner) as owner,
    coalesce(q.attempts, t.attempts) as attempts,
    case when q.leased_by is null then nullif(q.wake_at, 'infinity') end as next_attempt_at,
    a.source_version,
    encode(a.payload_hash, 'hex') as payload_hash,
    t.target_id,
    a.created_at,
    coalesce(t.at, a.created_at) as updated_at,
    a.priority,
    coalesce(
        q.in_doubt or (q.state = 'write_unconfirmed' and q.target_id is null
            and q.leased_by is not null and q.wake_at < now()),
        false
    ) as in_doubt,
    coalesce(q.may_exist, false) as may_exist,
    case when q.state in ('needs_review', 'failed', 'rejected') then q.since + o.review_within end
        as deadline
from sluis.actions a
join sluis.operations o on o.id = a.operation_id
left join sluis.queue q on q.action_id = a.id
left join lateral (
    select * from sluis.transitions where action_id = a.id order by seq desc limit 1
) t on true;

-- Every state that each action has passed, in the order of `step`.
create view sluis.history as
select
    id as action_id,
    0 as step,
    created_at as at,
    case when ordinal > 0 or revision > 1 or after is not null then 'received' else 'queued' end as state,
    reason,
    null::json as detail,
    null::bytea as body
from sluis.actions
union all
select action_id, 2 * seq - 1, at, passed::text, null, null, null
from sluis.transitions
where passed is not null
union all
select action_id, 2 * seq, at, state::text, reason, detail, body
from sluis.transitions;
