-- What tells this database from a copy of it, as far as PostgreSQL shows that.
create function sluis.whereabouts() returns text language plpgsql as $$
declare
    cluster text;
begin
    begin
        select format('cluster %s, timeline %s', system_identifier,
            left(pg_walfile_name(pg_current_wal_lsn()), 8))
        into cluster from pg_control_system();
    exception when insufficient_privilege or feature_not_supported or object_not_in_prerequisite_state then
        cluster := 'an unknown cluster';
    end;
    return format('%s, database %s, table %s', cluster,
        (select oid from pg_database where datname = current_database()), to_regclass('sluis.actions')::oid);
end $$;

-- One row of what concerns the whole ledger.
create table sluis.home (
    whereabouts text not null,
    -- From an adoption until a person closes it, actions look before they write.
    recovering_since timestamptz,
    -- What was taken in before the close still does.
    recovered_at timestamptz,
    -- People have been alerted of all before this.
    alerted_until timestamptz not null default now(),
    -- Actions and records up to these have been purged, if they were settled.
    purged_action bigint not null default 0,
    purged_record bigint not null default 0
);
insert into sluis.home (whereabouts) values (sluis.whereabouts());

-- Holds everything if the ledger is not where it was.
create function sluis.notice_move() returns void language sql
begin atomic
    with placed as (
        insert into sluis.holds as h (scope, cause, evidence, author)
        select '"everything"', 'restored',
            format('this ledger was at %s, and is now at %s', whereabouts, sluis.whereabouts()), 'sluis'
        from sluis.home where whereabouts <> sluis.whereabouts()
        on conflict (scope, cause) where lifted_at is null do update
            set stage = 0, members = '{}', evidence = excluded.evidence where h.stage > 0
        returning id, evidence
    )
    insert into sluis.hold_events (hold_id, author, event)
    select id, 'sluis', 'held: ' || evidence from placed;
end;

-- Removes what settled actions said, and keeps that they happened. Gives how many it erased.
create function sluis.erase(wanted bigint[]) returns integer language plpgsql as $$
declare
    ids bigint[];
begin
    with erased as (
        update sluis.actions a set payload = '{}', erased_at = now()
        where id = any(wanted) and erased_at is null
            and not exists (select from sluis.queue where action_id = a.id)
            and not exists (select from sluis.conflicts where action_id = a.id and closed_at is null)
        returning id
    )
    select coalesce(array_agg(id), '{}') into ids from erased;

    update sluis.batches b set body = ''
    from (
        select distinct (detail -> 'batch' ->> 'leader')::bigint, (detail -> 'batch' ->> 'mark')::integer
        from sluis.transitions where action_id = any(ids) and detail::text like '%"batch":{%'
    ) own (leader, mark)
    where (b.leader, b.mark) = (own.leader, own.mark);
    -- A person's decision stays, with its reason.
    update sluis.transitions set body = null,
        detail = case when detail ->> 'author' is not null then detail end
    where action_id = any(ids);
    update sluis.late_answers set detail = '{}' where action_id = any(ids);
    update sluis.deliveries set former_payload = null where action_id = any(ids);
    update sluis.conflicts set payload = null, note = 'erased' where action_id = any(ids);
    return cardinality(ids);
end $$;
