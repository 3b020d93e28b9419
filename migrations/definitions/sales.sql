-- Orders and reconciliations.

-- Returns the order key of `step_key`, which is that key, a colon and the step's name.
create or replace function sluis.get_order_key(step_key text) returns text language sql immutable
return regexp_replace(step_key, ':[^:]*$', '');

-- Returns `key` and, if it is an order's key, the keys of that order's steps and contacts.
create or replace function sluis.list_action_keys(key text) returns text[] language sql stable
return array[key] || array(
    select distinct unnest(a.business_key || array(
        select predecessor ->> 'business_key' from jsonb_array_elements(a.after) predecessor
        where predecessor ->> 'into' = 'contact_id'
    ))
    from sluis.orders o
    join sluis.actions a
        on a.business_key > o.business_key || ':' and a.business_key < o.business_key || ';'
    where o.business_key = list_action_keys.key
);

-- Closes the unapplied open actions that a new plan replaces. The caller must have locked them.
create or replace function sluis.supersede_actions(
    action_ids bigint[]
) returns void language plpgsql as $$
begin
    with rejected as (
        delete from sluis.queue where action_id = any(action_ids) and state = 'rejected'
        returning action_id, seq, attempts
    )
    insert into sluis.transitions (action_id, at, seq, attempts, state, reason)
    select action_id, clock_timestamp(), seq + 1, attempts, 'rejected', 'corrected' from rejected;
    perform sluis.finalize_unsent(id, 'cancelled', 'superseded', null) from unnest(action_ids) id;
end $$;

-- Returns the source time, or else the creation time, of each of `action_ids` whose operation is
-- in `operation_names`.
create or replace function sluis.list_source_times(
    action_ids bigint[], operation_names text[], source text
) returns setof timestamptz language sql stable
begin atomic
    select coalesce(
        (
            select max(source_time) from sluis.records r
            where r.business_key = a.business_key and r.source = list_source_times.source
        ),
        created_at)
    from sluis.actions a
    where id = any(action_ids)
        and operation_id in (select id from sluis.operations where name = any(operation_names));
end;
