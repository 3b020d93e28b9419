//! Properties of generated order histories.

use std::collections::{BTreeMap, BTreeSet};

use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};
use sluis_core::{
    reconcile::Report,
    value::{decimal::Decimal, time::Date},
};

use super::{
    builder::{OrderBuilder, compute_tax},
    history::{History, generate_history},
    ledger::{Ledger, parse_date},
};
use crate::{
    amount::Amount,
    document::{Document, Totals},
    order::{SaleType, Transaction},
    reconcile::add_to_report,
    segment::sum_by_key,
    segmentation::tax::split_by_percentage,
    state::{ActionStatus, Cause},
};

const CENT: Amount = Amount::from_cents(1);

/// For each change of an order: `None` if it is not read, else how many actions are verified after the read.
type Schedule = Vec<Option<usize>>;

fn generate_schedule() -> impl Strategy<Value = Schedule> {
    vec(option::weighted(0.7, prop_oneof![0..6_usize, Just(usize::MAX)]), 8)
}

/// Reads `history` by `schedule` and once at its end, and calls `check_read` after each plan.
fn run_schedule(
    history: &History,
    schedule: &Schedule,
    check_read: impl Fn(&mut Ledger, &OrderBuilder),
) -> Ledger {
    let mut ledger = Ledger::new();
    let reads = history.list_times().into_iter().zip(schedule.iter().copied().cycle());
    for (time, verified_count) in reads.chain([(history.shop.now, Some(usize::MAX))]) {
        let Some(verified_count) = verified_count else { continue };
        let shop = history.read_at(time);
        ledger.apply_plan(&shop);
        check_read(&mut ledger, &shop);
        ledger.verify_actions(verified_count);
        check_read(&mut ledger, &shop);
    }
    ledger
}

/// Sums the lines by day, tax rate and account, and the payments by day and gateway.
fn sum_by_day(documents: &[Document]) -> BTreeMap<(Date, String), Amount> {
    sum_by_key(documents.iter().flat_map(|document| {
        let lines = (document.lines.iter()).map(|line| {
            (
                (document.date.unwrap(), format!("{}/{}", line.tax_rate_id, line.account_id)),
                line.gross,
            )
        });
        lines.chain(
            document
                .payments
                .iter()
                .map(|payment| ((payment.date, payment.account_id.clone()), payment.amount)),
        )
    }))
}

/// Fails or ends an unsent action, or applies one of the decisions that the order allows.
fn apply_intervention(ledger: &mut Ledger, kind: u8, index: usize) {
    let ways = ledger.state.list_ways();
    let mut unsent_actions =
        ledger.actions.iter_mut().filter(|action| action.status == ActionStatus::Unsent);
    let (action, status) = match kind {
        0 => (unsent_actions.next(), ActionStatus::Failed("status 422".into())),
        1 => (unsent_actions.nth(index % 5), ActionStatus::EndedByUser),
        _ => {
            return ledger
                .state
                .apply_decision(ways[index % ways.len()], ledger.facts.now)
                .unwrap();
        }
    };
    if let Some(action) = action {
        action.status = status;
    }
}

fn edit_documents(documents: &mut Vec<Document>, (kind, index, cents): (u8, usize, i64)) {
    let Some(index) = index.checked_rem(documents.len()) else { return };
    let (document, amount) = (&mut documents[index], Amount::from_cents(cents));
    match kind {
        0 => _ = documents.remove(index),
        1 => {
            let copy = Document { id: format!("{} copy {cents}", document.id), ..document.clone() };
            documents.push(copy);
        }
        2 => document.date = Some(parse_date(if cents > 0 { "2027-04-01" } else { "2027-03-02" })),
        3 => document.lines[0].account_id = "other".into(),
        4 => document.lines[0].tax_rate_id = "other".into(),
        5 => {
            document.lines[0].gross += amount;
            document.total += amount;
        }
        6 => _ = document.payments.pop(),
        7 => document.payments.iter_mut().for_each(|payment| payment.account_id = "other".into()),
        _ => document.currency = "USD".into(),
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(20_270_301),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn totals_do_not_depend_on_the_schedule(
        history in generate_history(),
        schedule in generate_schedule(),
    ) {
        let ledger = run_schedule(&history, &schedule, |_, _| {});
        let expected = Ledger::new_booked(&history.shop);
        prop_assert_eq!(
            sum_by_day(&ledger.list_documents()),
            sum_by_day(&expected.list_documents())
        );
        prop_assert_eq!(&ledger.state.problem, &expected.state.problem);
        prop_assert!(ledger.actions.iter().all(|action| action.status != ActionStatus::Unsent));
    }

    #[test]
    fn no_schedule_books_more_than_was_paid(
        history in generate_history(),
        schedule in generate_schedule(),
    ) {
        let mut history = history;
        history.shop.order.payment_terms = None;
        run_schedule(&history, &schedule, |ledger, shop| {
            // A refund can precede its agreement, so the booked amount is what was paid up to some time.
            let booked_amount: Amount =
                ledger.list_documents().iter().map(|document| document.total).sum();
            let mut paid_amounts = vec![Amount::ZERO];
            for transaction in &shop.order.transactions {
                paid_amounts
                    .push(paid_amounts[paid_amounts.len() - 1] + transaction.get_signed_amount());
            }
            assert!(
                paid_amounts.contains(&booked_amount),
                "booked {booked_amount}, paid {paid_amounts:?}"
            );
            if ledger.state.open_work.is_none() {
                let paid_amount: Amount =
                    shop.order.transactions.iter().map(Transaction::get_signed_amount).sum();
                assert_eq!((booked_amount, booked_amount), (paid_amount, shop.order.get_total()));
            }
        });
    }

    #[test]
    fn allocation_adds_up(
        cents in -1_000_000..1_000_000_i64,
        weights in vec(-2000..9000_i64, 1..8),
    ) {
        let total_weight: i64 = weights.iter().sum();
        prop_assume!(total_weight != 0);
        let amount = Amount::from_cents(cents);
        let weight_amounts: Vec<_> = weights.iter().copied().map(Amount::from_cents).collect();
        let parts = amount.allocate(&weight_amounts, CENT).unwrap();
        prop_assert_eq!(parts.iter().copied().sum::<Amount>(), amount);
        for (part, weight) in parts.iter().zip(weights) {
            prop_assert_eq!(part.round_to(CENT), *part);
            prop_assert!((*part - Amount::from_cents(cents * weight / total_weight)).abs() <= CENT);
        }
        let reversal = (-amount).allocate(&weight_amounts, CENT).unwrap();
        prop_assert_eq!(reversal, parts.into_iter().map(|part| -part).collect::<Vec<_>>());
    }

    #[test]
    fn split_by_percentage_adds_up(
        grosses in [0..5000_i64, 0..5000_i64, 0..5000_i64],
        sign in select(vec![1, -1]),
    ) {
        let taxes =
            [(21, compute_tax(sign * grosses[0], 21)), (9, compute_tax(sign * grosses[1], 9))];
        let mut shop = OrderBuilder::new();
        let sale = shop
            .add_sale(SaleType::Shipping, "post", sign * grosses.iter().sum::<i64>(), &taxes)
            .get_last_sale();
        let parts = split_by_percentage(sale, CENT).unwrap();
        prop_assert_eq!(parts.iter().map(|(_, gross)| *gross).sum::<Amount>(), sale.gross);
        for (percentage, gross) in
            parts.into_iter().filter(|(percentage, _)| percentage.is_positive())
        {
            let tax = sale.taxes.iter().find(|tax| tax.percentage == percentage).unwrap();
            prop_assert!((percentage.compute_tax(gross).round_to(CENT) - tax.amount).abs() <= CENT);
        }
    }

    #[test]
    fn each_document_adds_up(history in generate_history(), schedule in generate_schedule()) {
        let ledger = run_schedule(&history, &schedule, |_, _| {});
        if ledger.get_cause() == Some(Cause::UnsupportedEntry) {
            prop_assert!(
                ledger
                    .state
                    .problem
                    .as_ref()
                    .unwrap()
                    .note
                    .contains("no lines to be allocated over")
            );
        }
        let segments = ledger.state.segments.iter().filter(|segment| segment.is_document());
        let documents = ledger.list_documents();
        prop_assert_eq!(documents.len(), segments.clone().count());
        for (document, segment) in documents.iter().zip(segments) {
            let sales = segment.entries.iter().filter(|entry| entry.id.starts_with("sale"));
            prop_assert_eq!(sales.map(|entry| entry.amount).sum::<Amount>(), document.total);
            prop_assert_eq!(
                document.lines.iter().map(|line| line.gross).sum::<Amount>(),
                document.total
            );
            if !segment.is_on_terms {
                prop_assert_eq!(
                    document.payments.iter().map(|payment| payment.amount).sum::<Amount>(),
                    document.total
                );
            }
        }
    }

    #[test]
    fn plan_on_its_own_result_offers_nothing(
        history in generate_history(),
        schedule in generate_schedule(),
    ) {
        run_schedule(&history, &schedule, |ledger, shop| {
            let expected_state = ledger.state.clone();
            let plan = ledger.apply_plan(shop);
            assert_eq!((plan.offers.len(), plan.superseded_ids.len()), (0, 0));
            assert_eq!(plan.state, expected_state);
        });
    }

    #[test]
    fn failures_and_decisions_book_no_entry_twice(
        history in generate_history(),
        interventions in vec((0..6_u8, 0..16_usize, 0..6_usize), 16),
    ) {
        let mut ledger = Ledger::new();
        for (time, (kind, index, verified_count)) in
            history.list_times().into_iter().zip(interventions)
        {
            let shop = history.read_at(time);
            ledger.apply_plan(&shop);
            ledger.verify_actions(verified_count);
            apply_intervention(&mut ledger, kind, index);
            let expected_state = ledger.apply_plan(&shop).state;
            let plan = ledger.apply_plan(&shop);
            prop_assert_eq!((plan.offers.len(), plan.superseded_ids.len()), (0, 0));
            prop_assert_eq!(plan.state, expected_state);

            let entry_ids: Vec<_> = ledger
                .state
                .segments
                .iter()
                .flat_map(|segment| &segment.entries)
                .map(|entry| &entry.id)
                .collect();
            prop_assert_eq!(entry_ids.iter().collect::<BTreeSet<_>>().len(), entry_ids.len());
            let segments = ledger
                .state
                .segments
                .iter()
                .filter(|segment| segment.is_document() && segment.needs_writes());
            let expected: Vec<_> =
                segments.map(|segment| (Some(segment.date), segment.get_total())).collect();
            let documents = ledger.list_documents();
            prop_assert!(documents.len() <= expected.len());
            prop_assert!(
                documents
                    .iter()
                    .all(|document| expected.contains(&(document.date, document.total)))
            );
        }
    }

    #[test]
    fn findings_add_up_to_the_difference_in_the_totals(
        history in generate_history(),
        schedule in generate_schedule(),
        edits in vec((0..9_u8, 0..8_usize, -900..900_i64), 1..4),
        last_day in select(vec!["2027-03-02", "2027-03-31"]),
    ) {
        let ledger = run_schedule(&history, &schedule, |_, _| {});
        prop_assume!(ledger.get_cause() != Some(Cause::UnsupportedEntry));
        let period = parse_date("2027-02-01")..=parse_date(last_day);
        let sum_in_period = |documents: &[Document]| {
            Totals::from_documents(
                documents.iter().filter(|document| period.contains(&document.date.unwrap())),
            )
        };
        let mut targets = ledger.list_documents();
        let booked_totals = sum_in_period(&targets);
        let untouched = ledger.compare_with(&history.shop, &targets, &period, |_| {});
        prop_assert!(untouched.difference.is_none(), "{:?}", untouched.difference);
        prop_assert_eq!(
            [&untouched.source, &untouched.ledger, &untouched.target],
            [&booked_totals; 3]
        );

        edits.into_iter().for_each(|edit| edit_documents(&mut targets, edit));
        let comparison = ledger.compare_with(&history.shop, &targets, &period, |_| {});
        prop_assert_eq!(
            [&comparison.source, &comparison.target],
            [&booked_totals, &sum_in_period(&targets)]
        );
        let mut report = Report::default();
        add_to_report(&mut report, &ledger.mapping, &comparison);
        for total in &report.totals {
            prop_assert_eq!(
                &total.target - &total.source,
                total.unexplained.clone(),
                "{}",
                &total.measure
            );
            prop_assert_eq!(&total.explained, &Decimal::from(0));
        }
    }
}
