-- The outcome feed and callbacks.

-- Returns a transition in the JSON format of the feed and of callbacks.
create or replace function sluis.build_outcome(
    action_id bigint, seq integer
) returns jsonb language sql stable
return (
    select jsonb_build_object(
        'id', a.id, 'operation', o.name, 'business_key', a.business_key, 'revision', a.revision,
        'idempotency_key', a.idempotency_key, 'state', t.state, 'reason', t.reason,
        'target_id', t.target_id,
        'at', to_char(t.at at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'))
    from sluis.transitions t
    join sluis.actions a on a.id = t.action_id
    join sluis.operations o on o.id = a.operation_id
    where t.action_id = build_outcome.action_id and t.seq = build_outcome.seq
);

-- Appends transitions to the feed and enqueues their callbacks, in the caller's transaction.
create or replace function sluis.publish_outcomes(action_ids bigint[], seqs integer[]) returns void
language plpgsql as $$
begin
    insert into sluis.outcome_feed (action_ids, seqs) values (action_ids, seqs);
    if exists (select from sluis.operations where callback is not null) then
        perform sluis.enqueue_json(offers, 'a callback') from (
            select jsonb_agg(jsonb_build_object(
                'operation', o.callback, 'business_key', format('outcome-%s-%s', e.id, e.seq),
                'payload', sluis.build_outcome(e.id, e.seq)))
            from unnest(action_ids, seqs) e (id, seq)
            join sluis.actions a on a.id = e.id
            join sluis.operations o on o.id = a.operation_id
            where o.callback is not null
        ) callbacks (offers)
        where offers is not null;
    end if;
end $$;
