-- Functions that compute a value from their arguments.

-- Parses an integer or a timestamp with an offset, after an optional prefix without digits. Only
-- versions of one `series` are comparable. Both results are null for any other format.
create or replace function sluis.parse_version(version text, out series text, out rank numeric)
language plpgsql stable as $$
declare
    captures text[] := regexp_match(version,
        '^(\D*)(?:(\d+)|(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)))$');
begin
    if captures[2] is not null then
        series := 'number ' || captures[1];
        rank := captures[2];
    elsif captures[3] is not null then
        begin
            rank := extract(epoch from captures[3]::timestamptz);
            series := 'time ' || captures[1];
        exception when data_exception then
            rank := null;
        end;
    end if;
end $$;

-- Returns 1 if `offered_version` is newer, -1 if older, 0 if equal, and null if not comparable.
create or replace function sluis.compare_versions(
    offered_version text, stored_version text
) returns integer language sql stable
return (
    select sign(a.rank - b.rank)
    from sluis.parse_version(offered_version) a, sluis.parse_version(stored_version) b
    where a.series = b.series
);

-- Returns the fields of `value` that are listed in `reads`, the fields that templates use.
create or replace function sluis.project_fields(value jsonb, reads jsonb) returns jsonb
language plpgsql immutable as $$
begin
    if reads = 'true' or jsonb_typeof(value) not in ('array', 'object') then
        return value;
    elsif jsonb_typeof(value) = 'array' then
        return (
            select coalesce(jsonb_agg(sluis.project_fields(item, reads) order by item_index), '[]')
            from jsonb_array_elements(value) with ordinality as items (item, item_index)
        );
    end if;
    return (
        select coalesce(jsonb_object_agg(name, sluis.project_fields(value -> name, nested_reads)), '{}')
        from jsonb_each(reads) as fields (name, nested_reads)
        where value ? name
    );
end $$;

-- Returns whether `offer` and `existing` differ in a field that the templates of `op` use.
create or replace function sluis.has_changed_fields(
    existing sluis.actions, offer sluis.offer, op sluis.operations
) returns boolean language sql immutable
return sluis.project_fields(jsonb_build_object(
        'payload', (offer).payload, 'source_version', (offer).source_version), (op).reads)
    <> sluis.project_fields(jsonb_build_object(
        'payload', (existing).payload, 'source_version', (existing).source_version), (op).reads);

-- Returns whether an action in `state` waits for a decision. The planner inlines it, so it matches
-- the partial index `queue_review`, whose predicate must list the same states.
create or replace function sluis.needs_review(state sluis.state) returns boolean
language sql immutable parallel safe
return state in ('needs_review', 'failed', 'rejected');
-- The views call it with their reader's privileges, and default privileges may exclude PUBLIC.
grant execute on function sluis.needs_review to public;

-- Returns the idempotency key of an action. The format is fixed, because providers store the key.
create or replace function sluis.build_idempotency_key(
    business_key text, operation_name text, revision integer, sets_value boolean, source_version text
) returns text language sql immutable parallel safe
return business_key || ':' || operation_name || ':v' || revision::text
    || case when sets_value then coalesce('@' || source_version, '') else '' end;
