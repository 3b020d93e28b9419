-- The start of a transaction that modifies the queue.

-- Raises an error unless the ledger has `schema_version`. The server terminates a transaction that
-- is idle for `timeout_ms`.
create or replace function sluis.begin_transaction(schema_version bigint, timeout_ms bigint)
returns void language plpgsql as $$
declare
    applied_version bigint;
begin
    perform set_config('synchronous_commit', 'on', true), set_config('jit', 'off', true),
        set_config('idle_in_transaction_session_timeout', timeout_ms::text, true),
        -- A pause or a migration takes this lock exclusively to wait for running transactions.
        pg_advisory_xact_lock_shared(hashtext('sluis.round'), 0);
    select max(version) into applied_version from sluis.migrations;
    if applied_version is distinct from schema_version then
        raise object_not_in_prerequisite_state using message = format(
            'the ledger has schema version %s, but this binary requires %s', applied_version, schema_version);
    end if;
end $$;

-- The first statement of every round: sluis.begin_transaction with the round's planner settings.
create or replace function sluis.begin_round(
    schema_version bigint,
    timeout_ms bigint,
    out now timestamptz,
    out has_holds boolean,
    out has_pending_wakeups boolean,
    out recovery_ends timestamptz,
    out ledger_id bigint
) language plpgsql as $$
begin
    -- The queue's statistics are always stale, so these settings force index scans.
    perform set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
        set_config('enable_sort', 'off', true), set_config('enable_memoize', 'off', true);
    perform sluis.begin_transaction(schema_version, timeout_ms);
    select clock_timestamp(),
        exists (select from sluis.holds where lifted_at is null),
        exists (select from sluis.pending_wakeups),
        max(case when recovering_since is null then recovered_at else now() + '1 day' end),
        case when count(*) = 1 then to_regclass('sluis.actions')::oid::bigint end
    into now, has_holds, has_pending_wakeups, recovery_ends, ledger_id
    from sluis.ledger_state;
end $$;
