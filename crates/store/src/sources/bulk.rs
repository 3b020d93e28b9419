//! The `bulk_lines` table, in which a bulk file's children are joined to their parents.

use super::runs::PageTransaction;
use crate::{Result, collect_column};

pub struct BulkLine {
    pub id: Option<String>,
    pub parent: Option<String>,
    pub text: String,
}

impl PageTransaction<'_> {
    /// Stores `lines` after line number `after`, and first deletes any lines that an earlier file
    /// left beyond that number.
    pub async fn insert_bulk_lines(&mut self, after: u64, lines: &[BulkLine]) -> Result<()> {
        let query = sqlx::query!(
            "delete from sluis.bulk_lines where run_id = $1 and number > $2",
            self.run_id,
            after.cast_signed(),
        );
        query.execute(&mut *self.transaction).await?;
        sqlx::query!(
            "insert into sluis.bulk_lines (run_id, number, id, parent, line)
            select $1, $2::bigint + n, id, parent, line
            from unnest($3::text[], $4::text[], $5::text[]) with ordinality l (id, parent, line, n)",
            self.run_id,
            after.cast_signed(),
            collect_column(lines, |line| line.id.as_deref()) as _,
            collect_column(lines, |line| line.parent.as_deref()) as _,
            collect_column(lines, |line| &line.text) as _,
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }

    /// Returns up to `limit` parents after line number `after`, each as its line number, its text
    /// and the texts of its children.
    pub async fn list_parents_with_children(
        &mut self,
        after: i64,
        limit: i64,
    ) -> Result<Vec<(i64, String, Vec<String>)>> {
        // The table was just filled, so the planner's statistics are stale.
        sqlx::raw_sql("set local enable_seqscan = off; set local enable_bitmapscan = off")
            .execute(&mut *self.transaction)
            .await?;
        let query = sqlx::query!(
            r#"select number, line, array(
                select line from (
                    select * from sluis.bulk_lines where run_id = $1 and parent = p.id offset 0
                ) children order by number
            ) as "children!"
            from sluis.bulk_lines p where run_id = $1 and parent is null and number > $2
            order by number limit $3"#,
            self.run_id,
            after,
            limit,
        );
        Ok(query
            .map(|row| (row.number, row.line, row.children))
            .fetch_all(&mut *self.transaction)
            .await?)
    }
}
