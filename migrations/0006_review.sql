-- Everything that waits for a person.
create view sluis.review as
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
where q.state in ('needs_review', 'failed', 'rejected')
union all
select
    case when c.reconciliation is not null then 'difference'
        when c.cause = 'conflict' then 'conflict' else 'notice' end,
    c.id, c.action_id, o.name, coalesce(c.business_key, a.business_key),
    coalesce(c.owner, a.owner, o.owner), c.cause, null, c.opened_at,
    c.opened_at + coalesce(o.review_within, interval '24 hours')
from sluis.conflicts c
left join sluis.actions a on a.id = c.action_id
left join sluis.operations o on o.id = a.operation_id
where c.closed_at is null
union all
select
    'record', id, null, null, business_key, owner, 'stuck_record', null, due_at,
    due_at + interval '24 hours'
from sluis.records
where state = 'stuck';

create table sluis.decisions (
    id bigint generated always as identity primary key,
    at timestamptz not null default clock_timestamp(),
    author text not null,
    way text not null,
    why text not null,
    item text not null,
    business_key text collate "C",
    action_id bigint,
    -- What the decision was about.
    payload_hash bytea,
    -- How long the item had waited.
    waited interval,
    remark text
);
create index decisions_of_key on sluis.decisions (business_key);

create function sluis.refuse_change() returns trigger language plpgsql as $$
begin
    raise 'sluis.% is append-only', tg_table_name;
end $$;
create trigger append_only before update or delete or truncate on sluis.decisions
    for each statement execute function sluis.refuse_change();

-- Makes the next revision of an action. Null if it has one already.
create function sluis.revise(id bigint, payload jsonb, author text, why text) returns bigint
language plpgsql as $$
declare
    old sluis.actions;
    op sluis.operations;
    offer sluis.offer;
    bytes bytea := convert_to(payload::text, 'UTF8');
    made bigint;
begin
    select * into old from sluis.actions a where a.id = revise.id;
    select * into op from sluis.operations o where o.id = old.operation_id;
    offer.business_key := old.business_key;
    offer.payload := payload;
    if sluis.refusal(offer, op, octet_length(bytes)) is not null then
        perform sluis.refuse(sluis.refusal(offer, op, octet_length(bytes)), 1);
    end if;

    insert into sluis.actions as a (
        id, not_before, operation_id, revision, ordinal, pool, priority, business_key,
        idempotency_key, source_version, via, owner, reason, corrected_by, payload_hash, payload, after
    ) values (
        nextval('sluis.action_ids'), old.not_before, op.id, old.revision + 1, old.ordinal, old.pool,
        old.priority, old.business_key, format('%s:%s:v%s', old.business_key, op.name, old.revision + 1),
        old.source_version, 'a correction from ' || author, old.owner, why, author, sha256(bytes),
        payload, old.after
    )
    on conflict on constraint one_action_per_key do nothing
    returning a.id into made;

    -- It takes its turn first, which also keeps to `not_before`.
    insert into sluis.queue (action_id, operation_id, pool, priority, track, state)
    select made, op.id, old.pool, old.priority, 'turn', 'received' where made is not null;
    return made;
end $$;

-- Console sessions, and the one-time links that begin one. Only a hash of each secret is stored.
create table sluis.sessions (
    hash bytea primary key,
    token_id bigint not null references sluis.tokens,
    is_link boolean not null,
    expires_at timestamptz not null
);

-- The last hours' figures, for the console's charts.
create table sluis.samples (at timestamptz primary key, figures json);
