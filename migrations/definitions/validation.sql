-- Validation of offers.

-- Returns the error message for an invalid `offer.after`, or null if it is valid.
create or replace function sluis.validate_after(
    offer sluis.offer
) returns text language plpgsql stable as $$
declare
    predecessor jsonb;
begin
    if jsonb_typeof(offer.after) <> 'array' or jsonb_array_length(offer.after) > 20
        or octet_length(offer.after::text) > 32768 then
        return 'after must be an array of at most 20 actions and 32 KiB';
    end if;
    for predecessor in select jsonb_array_elements(offer.after) loop
        if jsonb_typeof(predecessor) <> 'object' or predecessor - '{operation,business_key,into}'::text[] <> '{}'
            or jsonb_path_exists(predecessor, '$.* ? (@.type() != "string" || @ == "")') then
            return 'an item of after may have only operation, business_key and into, each a non-empty string';
        elsif predecessor ? 'into' and jsonb_typeof(offer.payload) <> 'object' then
            return 'into requires payload to be an object';
        elsif not exists (select from sluis.operations where name = predecessor ->> 'operation') then
            return format('after names the unknown operation %L', predecessor ->> 'operation');
        elsif predecessor ->> 'operation' = offer.operation
            and coalesce(predecessor ->> 'business_key', offer.business_key) = offer.business_key then
            return 'an action cannot wait for itself';
        end if;
    end loop;
    return null;
end $$;

-- Returns the error message for an invalid offer, or null if it is valid.
create or replace function sluis.validate_offer(
    offer sluis.offer, operation sluis.operations, payload_bytes integer
) returns text language sql stable
return case
    when (operation).id is null then
        format('unknown operation %L; if it is new, run `sluis migrate` or reload the daemon',
            (offer).operation)
    when coalesce((offer).business_key, '') = '' then 'business_key is empty'
    when length((offer).business_key) > 400 then 'business_key is longer than 400 characters'
    when (offer).business_key ~ '[\u0001-\u001f\u007f]|^[ \u00a0\ufeff]|[ \u00a0]$' then
        'business_key has a control character, or a space at its start or end'
    when (offer).payload is null or jsonb_typeof((offer).payload) = 'null' then 'payload is missing'
    when jsonb_typeof((offer).payload) = 'string' and (offer).payload #>> '{}' like '{%}' then
        'payload is a JSON-encoded string, expected an object'
    when payload_bytes > 1048576 then 'payload is larger than 1 MiB'
    when payload_bytes > 128 and jsonb_path_exists((offer).payload, 'strict $.**{65}') then
        'payload is nested deeper than 64 levels'
    when (offer).pool not in ('live', 'backfill') then 'pool is neither live nor backfill'
    when (offer).pool = 'backfill' and not (operation).allows_backfill then
        format('%s has no lookup, so a backfill could create duplicates; '
            'add a lookup, or set backfill_without_lookup = true', (operation).name)
    when (offer).priority not between -100 and 100 then 'priority is not between -100 and 100'
    when (offer).not_before not between '1970-01-01Z' and '9000-01-01Z' then
        'not_before is not between the years 1970 and 9000'
    when greatest(length((offer).event_id), length((offer).source_version),
        length((offer).owner), length((offer).reason)) > 400 then
        'event_id, source_version, owner or reason is longer than 400 characters'
    when ((offer).withdraw or (offer).exists_as is not null) and (operation).sets_value then
        'withdraw and exists_as are invalid for an operation with sets_value; offer a newer version'
    when (offer).withdraw and (offer).exists_as is not null then 'withdraw and exists_as are mutually exclusive'
    when octet_length((offer).exists_as) not between 1 and 2000 then
        'exists_as must be a target id of 1 to 2,000 bytes'
    when (offer).after is not null then sluis.validate_after(offer)
end;

-- Raises `error`. The store parses the one-based `offer_number` from the detail.
create or replace function sluis.raise_invalid_offer(
    error text, offer_number integer
) returns void language plpgsql as $$
begin
    raise invalid_parameter_value using message = error, detail = format('offer %s', offer_number);
end $$;
