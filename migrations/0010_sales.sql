-- Orders of `[sales]`, and one table for all review items that are no action.

-- Waits for running rounds and intake transactions first, so that none deadlocks with this one.
select pg_advisory_xact_lock(hashtext('sluis.round'), 0);
lock table sluis.operations;

create table sluis.orders (
    id bigint generated always as identity primary key,
    business_key text collate "C" not null unique,
    source text not null,
    -- The number that the customer knows.
    number text collate "C" not null,
    -- The reference of its first document.
    reference text collate "C" not null,
    -- The payload of the read that returns the order.
    read_payload jsonb not null,
    pool sluis.pool not null,
    source_version text,
    mapping_hash text,
    created_at timestamptz not null default now(),
    planned_at timestamptz,
    -- When it must be read and planned again.
    due_at timestamptz,
    -- When it was last found due.
    rechecked_at timestamptz,
    -- The range of its documents' dates.
    first_date date,
    last_date date,
    is_unbalanced boolean not null default false,
    -- Its segments, steps and decisions, which are never erased. Only the error of an open review
    -- item can hold personal data.
    state jsonb
);
create index orders_by_number on sluis.orders (lower(ltrim(number, '#')));
create index orders_by_reference on sluis.orders (reference);
create index orders_by_date on sluis.orders (last_date);
create index orders_due on sluis.orders (due_at) where due_at is not null;
create index orders_unbalanced on sluis.orders (id) where is_unbalanced;
create index queue_failures on sluis.queue (action_id)
    where state in ('failed', 'rejected') or reason = 'predecessor_failed';

alter table sluis.conflicts rename to review_items;
alter table sluis.review_items rename column fingerprint to dedup_key;
-- With `kind`, it names the items that are synchronized together: those of one reconciliation,
-- record or order.
alter table sluis.review_items rename column reconciliation to scope;
alter table sluis.review_items
    add column kind text not null default 'conflict'
        check (kind in ('conflict', 'notice', 'difference', 'record', 'sales')),
    -- The id of its record or order.
    add column subject_id bigint,
    -- For a difference: the time that places it in a reconciliation's window.
    add column event_at timestamptz,
    -- The start of the last transaction that reported it.
    add column reported_at timestamptz;
alter index sluis.conflicts_open rename to review_items_open;
alter index sluis.conflicts_of_key rename to review_items_by_key;
create index review_items_by_scope on sluis.review_items (kind, scope) where closed_at is null;
create index review_items_by_number on sluis.review_items (coalesce(subject_id, id))
    where closed_at is null;

update sluis.review_items set
    kind = case when scope is null then 'notice' else 'difference' end,
    event_at = case when scope is not null then (payload ->> 'time')::timestamptz end
where scope is not null or cause <> 'conflict';

-- The dedup_key is the one that mapping computes. Of records that share one, the last gets it.
insert into sluis.review_items (
    kind, scope, subject_id, business_key, owner, cause, note, opened_at, dedup_key
)
select
    'record', id, id, business_key, owner, 'stuck_record', coalesce(note, ''), due_at,
    sha256(convert_to(case
        when source_version is not null
            and id = max(id) over (partition by source, business_key, source_version, note)
        then concat_ws(E'\n', 'record', source, business_key, source_version, note)
        else concat_ws(E'\n', 'record', id)
    end, 'UTF8'))
from sluis.records
where state = 'stuck';
