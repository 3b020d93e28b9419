-- A skip scan of the index, one step per partition, so its cost is independent of partition sizes.
with recursive woken as (
    update sluis.queue set wake_at = null
    where action_id = any(array(
        select action_id from sluis.queue where wake_at <= now() and leased_by is null
        order by wake_at limit 5000 for update skip locked
    ))
    returning operation_id, pool, work_kind, priority, action_id
),
ready as (
    (
        select operation_id, pool, work_kind, priority, action_id as first_id
        from sluis.queue where wake_at is null
        order by operation_id, pool, work_kind, priority, action_id limit 1
    )
    union all
    select next.* from ready, lateral (
        select operation_id, pool, work_kind, priority, action_id from sluis.queue
        where wake_at is null and (operation_id, pool, work_kind, priority)
            > (ready.operation_id, ready.pool, ready.work_kind, ready.priority)
        order by operation_id, pool, work_kind, priority, action_id limit 1
    ) next
)
select
    (
        select coalesce(json_agg(json_build_object('lane', queue_partition, 'id', first_id)), '[]') from (
            select operation_id, pool, work_kind as track, priority, min(first_id) as first_id
            from (table ready union all table woken) candidates group by 1, 2, 3, 4
        ) queue_partition
    ) as "cursors!: Json<Vec<PartitionCursor>>",
    (
        select wake_at from sluis.queue where wake_at > now() and wake_at < 'infinity'
        order by wake_at limit 1
    ) as next_wake_at,
    (
        select true from sluis.queue where wake_at <= now() and leased_by is not null
        order by wake_at limit 1
    ) is not null as "has_expired_leases!"
