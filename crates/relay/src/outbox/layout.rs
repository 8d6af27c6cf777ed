//! How to read and mark an outbox, given the columns that it has.

use super::{Column, RELAYED, SEQUENCE, Session, TIMES};

const REQUIRED: [&str; 3] = ["id", "type", "payload"];

pub(super) struct Layout {
    /// Its name, quoted.
    pub table: String,
    pub columns: Vec<Column>,
    /// For the rows that are not marked, in order.
    pub query: String,
    /// It ends where a condition on the keys is to follow.
    pub marking: String,
    /// The places of the columns that tell rows apart.
    pub keys: Vec<usize>,
}

impl Layout {
    pub async fn read(session: &mut dyn Session, name: &str) -> Result<Self, String> {
        let table = name.split('.').map(|part| session.quoted(part)).collect::<Vec<_>>().join(".");
        let columns = session.columns(&table).await?;
        let place = |name: &str| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        if let Some(missing) = REQUIRED.iter().find(|name| place(name).is_none()) {
            return Err(format!(
                "the table {name} has no column {missing}; `annals outbox schema` prints one that will do"
            ));
        }
        let (id, quoted) =
            (place("id").expect("it is required"), |place: usize| session.quoted(&columns[place].name));
        let numbered = place(SEQUENCE).or(Some(id).filter(|id| columns[*id].declared.contains("int")));
        let order = numbered.map(quoted).unwrap_or_else(|| {
            tracing::warn!(
                table = name,
                "an outbox has no column that numbers its rows, so their order is not certain; add `seq`"
            );
            let time = || TIMES.iter().find_map(|name| place(name));
            session.own_order().map_or_else(|| quoted(time().unwrap_or(id)), str::to_owned)
        });
        let (unmarked, marking) = match place(RELAYED).map(quoted) {
            Some(relayed) => (
                format!("where {relayed} is null"),
                format!("update {table} set {relayed} = current_timestamp(6) where {relayed} is null and"),
            ),
            None => (String::new(), format!("delete from {table} where")),
        };
        let listed = (0..columns.len()).map(quoted).collect::<Vec<_>>().join(", ");
        let query = format!("select {listed} from {table} {unmarked} order by {order}");
        let keys = place(SEQUENCE).into_iter().chain([id]).collect();
        Ok(Self { table, columns, query, marking, keys })
    }
}
