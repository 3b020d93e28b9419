-- The documented views. `create or replace` can only append columns.

-- The current state of every action.
create or replace view sluis.ledger as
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
    case when sluis.needs_review(q.state) then q.since + o.review_within end
        as deadline
from sluis.actions a
join sluis.operations o on o.id = a.operation_id
left join sluis.queue q on q.action_id = a.id
left join lateral (
    select * from sluis.transitions where action_id = a.id order by seq desc limit 1
) t on true;

-- The state transitions of every action, ordered by `step`.
create or replace view sluis.history as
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
select action_id, 2 * seq - 1, at, intermediate_state::text, null, null, null
from sluis.transitions
where intermediate_state is not null
union all
select action_id, 2 * seq, at, state::text, reason, detail, body
from sluis.transitions;

-- The actions and review items that need a decision.
create or replace view sluis.review as
select
    'action' as kind, q.action_id as number, q.action_id, o.name as operation, a.business_key,
    coalesce(a.owner, o.owner) as owner,
    case when q.reason = 'check_failed' then (
        select reason from sluis.transitions where action_id = q.action_id order by seq desc limit 1
    ) else q.reason end as cause,
    q.state::text as state, q.since, q.since + o.review_within as deadline
from sluis.queue q
join sluis.actions a on a.id = q.action_id
join sluis.operations o on o.id = q.operation_id
where sluis.needs_review(q.state)
union all
select
    i.kind, coalesce(i.subject_id, i.id), i.action_id, o.name,
    coalesce(i.business_key, a.business_key), coalesce(i.owner, a.owner, o.owner), i.cause, null,
    i.opened_at, i.opened_at + coalesce(o.review_within, interval '24 hours')
from sluis.review_items i
left join sluis.actions a on a.id = i.action_id
left join sluis.operations o on o.id = a.operation_id
where i.closed_at is null;
