//! The feed of outcomes.

use sluis_sandbox::{Fault, RequestKind::*};

use crate::support::*;

#[tokio::test]
async fn feed_lists_each_outcome_once_including_late_commit() {
    let env = TestEnvironment::new("").await;
    env.provider.inject_fault(Fault::on(Write).containing("o-7\"").status(400));
    let daemon = env.start_daemon().await;
    let token = env.create_token("reader", "viewer").await;
    let mut open_transaction = env.db.begin().await.unwrap();
    sqlx::query("select sluis.enqueue('books:invoice', 'slow', '{}', withdraw => true)")
        .execute(&mut *open_transaction)
        .await
        .unwrap();
    env.enqueue_invoices("o", 60, "live").await;

    let mut outcomes = Vec::new();
    let mut cursor = 0;
    let mut open_transaction = Some(open_transaction);
    while outcomes.len() < 61 {
        let (_, page) =
            call_api(&daemon, &token, &format!("/v1/outcomes?after={cursor}&limit=7"), None).await;
        outcomes.extend(
            page["outcomes"]
                .as_array()
                .unwrap()
                .iter()
                .map(|outcome| format!("{} {}", outcome["business_key"], outcome["state"])),
        );
        cursor = page["next"].as_u64().unwrap();
        if let Some(open_transaction) = open_transaction.take_if(|_| outcomes.len() == 60) {
            open_transaction.commit().await.unwrap();
        }
    }
    assert_eq!((cursor, outcomes[60].as_str()), (61, r#""slow" "cancelled""#));
    assert!(outcomes.contains(&r#""o-7" "rejected""#.into()));
    outcomes.sort();
    outcomes.dedup();
    assert_eq!(outcomes.len(), 61);
}
