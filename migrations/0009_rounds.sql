-- The first statement of every round. The server ends a round that stalls for `patience_ms`.
create function sluis.open_round(
    patience_ms bigint,
    out now timestamptz,
    out has_holds boolean,
    out has_missed_wakes boolean,
    out recovery_ends timestamptz,
    out ledger bigint
) language plpgsql as $$
begin
    perform set_config('synchronous_commit', 'on', true),
        set_config('idle_in_transaction_session_timeout', patience_ms::text, true),
        -- A queue's statistics are always stale, so the planner is left no choice but its indexes.
        set_config('plan_cache_mode', 'force_generic_plan', true), set_config('jit', 'off', true),
        set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
        set_config('enable_sort', 'off', true), set_config('enable_memoize', 'off', true),
        -- This lets a pause wait for the rounds that began before it.
        pg_advisory_xact_lock_shared(hashtext('sluis.round'), 0);
    select clock_timestamp(),
        exists (select from sluis.holds where lifted_at is null),
        exists (select from sluis.wakes),
        max(case when recovering_since is null then recovered_at else now() + '1 day' end),
        case when count(*) = 1 then to_regclass('sluis.actions')::oid::bigint end
    into now, has_holds, has_missed_wakes, recovery_ends, ledger
    from sluis.home;
end $$;
