-- Renames tables, columns, constraints and indexes. Stored values and JSON keys do not change.
-- The files in definitions/ create the current functions in the same transaction.

-- Waits for running rounds and intake transactions first, so that none deadlocks with this one.
select pg_advisory_xact_lock(hashtext('sluis.round'), 0);
lock table sluis.operations;

-- A replica of an earlier version calls this first in each round, so it fails before it claims.
-- sluis.begin_round replaces it.
drop function sluis.open_round;

-- Internal functions with a new name or new parameter names, which `create or replace` cannot change.
drop function
    sluis.admit, sluis.admit_one, sluis.after_refusal, sluis.announce, sluis.compare_versions,
    sluis.differs, sluis.erase, sluis.hint, sluis.note_version, sluis.notice_move, sluis.outcome,
    sluis.preempt, sluis.project, sluis.redeliver, sluis.refusal, sluis.refuse,
    sluis.replace_payload, sluis.revise, sluis.settle_unsent, sluis.source_times,
    sluis.version_rank, sluis.whereabouts;
alter function sluis.refuse_change rename to reject_modification;

alter type sluis.track rename to work_kind;

alter table sluis.news rename to outcome_feed;
alter table sluis.home rename to ledger_state;
alter table sluis.wakes rename to pending_wakeups;
alter table sluis.late_answers rename to late_responses;
alter table sluis.grants rename to oauth_tokens;
alter table sluis.listed rename to listed_keys;
alter sequence sluis.news_id_seq rename to outcome_feed_id_seq;
alter sequence sluis.conflicts_id_seq rename to review_items_id_seq;

alter table sluis.operations rename column takes_backfill to allows_backfill;
alter table sluis.actions rename column edition to payload_version;
alter table sluis.queue rename column edition to payload_version;
alter table sluis.queue rename column track to work_kind;
alter table sluis.queue rename column first_mark to first_intent_seq;
alter table sluis.queue rename column memory to checkpoint;
alter table sluis.pending_wakeups rename column blocker to blocker_id;
alter table sluis.transitions rename column passed to intermediate_state;
alter table sluis.batches rename column mark to intent_seq;
alter table sluis.late_responses rename column mark to intent_seq;
alter table sluis.review_items rename column why to close_reason;
alter table sluis.outcome_feed rename column last to last_number;
alter table sluis.holds rename column evidence to hold_reason;
alter table sluis.oauth_tokens rename column sealed to ciphertext;
alter table sluis.oauth_tokens rename column problem to error;
alter table sluis.records rename column form to body_kind;
alter table sluis.runs rename column in_hand to is_claimed;
alter table sluis.runs rename column problem to error;
alter table sluis.pages rename column answer_hash to response_hash;
alter table sluis.listed_keys rename column part to window_index;
alter table sluis.samples rename column figures to metrics;
alter table sluis.reconciliations rename column occasion to trigger;
alter table sluis.reconciliations rename column problem to error;
alter table sluis.findings rename column standing to status;
alter table sluis.ledger_state rename column whereabouts to database_identity;

alter table sluis.actions
    rename constraint one_action_per_key to actions_unique_revision;
alter table sluis.queue
    rename constraint doubt_is_never_denied to queue_may_exist_check;
alter table sluis.outcome_feed
    rename constraint news_pkey to outcome_feed_pkey;
alter table sluis.outcome_feed
    rename constraint news_last_key to outcome_feed_last_number_key;
alter table sluis.late_responses
    rename constraint late_answers_pkey to late_responses_pkey;
alter table sluis.late_responses
    rename constraint late_answers_action_id_fkey to late_responses_action_id_fkey;
alter table sluis.oauth_tokens
    rename constraint grants_pkey to oauth_tokens_pkey;
alter table sluis.listed_keys
    rename constraint listed_pkey to listed_keys_pkey;
alter table sluis.review_items
    rename constraint conflicts_pkey to review_items_pkey;
alter table sluis.review_items
    rename constraint conflicts_action_id_fingerprint_key to review_items_action_id_dedup_key_key;

alter index sluis.one_hold_per_cause rename to holds_unique_active;
alter index sluis.one_token_per_name rename to tokens_unique_name;
alter index sluis.one_sweep_at_a_time rename to runs_unique_running_sweep;
alter index sluis.one_routine_at_a_time rename to reconciliations_unique_running;
alter index sluis.records_unread rename to records_needs_fetch;
alter index sluis.records_stuck rename to records_failed;
alter index sluis.deliveries_of_action rename to deliveries_by_action;
alter index sluis.records_of_key rename to records_by_key;
alter index sluis.records_of_run rename to records_by_run;
alter index sluis.runs_of_source rename to runs_by_source;
alter index sluis.decisions_of_key rename to decisions_by_key;
alter index sluis.reconciliations_of_name rename to reconciliations_by_name;
alter index sluis.reconciliations_of_hold rename to reconciliations_by_hold;

-- `event` is display text, so queries use `kind`.
alter table sluis.hold_events add column kind text check (kind in ('placed', 'stage_started', 'lifted'));
update sluis.hold_events e set kind = case
    when e.event like 'held:%' then 'placed'
    when h.lifted_at is not null and e.at = (select max(at) from sluis.hold_events where hold_id = h.id) then 'lifted'
    else 'stage_started' end
from sluis.holds h where h.id = e.hold_id;
alter table sluis.hold_events alter column kind set not null;

-- One row: the SHA-256 of the files in definitions/, and the version at which they were applied.
create table sluis.definitions (schema_version bigint primary key, hash bytea not null);
