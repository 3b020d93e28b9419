//! An inconsistent queue row causes an error instead of a panic.

use sluis_core::{
    action::{
        checkpoint::Schedule,
        state::{Reason, State},
    },
    machine::InvalidTransition,
};

use crate::{Model, build_operation};

#[test]
fn invalid_transition_is_an_error_and_unschedules_the_action() {
    let operation = build_operation(0);
    let mut model = Model::new(&operation);
    model.action_state.state = State::Failed;
    let error = model.build_machine().handle_not_sent("").unwrap_err();
    assert_eq!(error, InvalidTransition { from: State::Failed, to: State::RetryWait });

    model.commit_change(model.build_machine().handle_internal_error(error));
    assert_eq!(model.action_state.state, State::Failed);
    assert_eq!(model.action_state.schedule, Schedule::Never);
}

#[test]
fn internal_error_leaves_the_action_in_doubt_only_during_a_write() {
    let operation = build_operation(0);
    for is_write_in_flight in [false, true] {
        let mut model = Model::new(&operation);
        if is_write_in_flight {
            model.claim_action().unwrap();
        }
        model.commit_change(model.build_machine().handle_internal_error("a bug"));
        assert_eq!(model.action_state.state, State::NeedsReview);
        assert_eq!(model.action_state.reason, Some(Reason::InternalError));
        assert_eq!(model.action_state.may_exist(), is_write_in_flight);
    }
}
