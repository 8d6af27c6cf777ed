//! From text to a syntax tree that DataFusion can plan, within limits that keep planning short.

use std::ops::ControlFlow;
use std::sync::LazyLock;

use datafusion::sql::sqlparser::ast::{
    CastKind, DataType, Expr, Ident, ObjectName, Query, SelectItem, SetExpr, Statement, TableFactor, Value,
    VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::PostgreSqlDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::parser::{Parser, ParserError};
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use datafusion_pg_catalog::sql::PostgresCompatibilityParser;
use foldhash::HashSet;

use super::table::EVENTS;
use super::{casts, json, refusals, times};
use crate::AnalysisError;

/// The longest text of a query.
pub const QUERY_BYTES: usize = 256 << 10;
/// Words and operators. This bounds the depth of the tree, which is dropped by recursion.
const WORDS: usize = 10_000;
const DEPTH: usize = 256;
const SET_OPERATIONS: usize = 200;

/// It rewrites what tools ask of PostgreSQL's catalogue, by rules that would change the answers of other queries.
static FOR_CATALOGUE: LazyLock<PostgresCompatibilityParser> = LazyLock::new(PostgresCompatibilityParser::new);

pub(super) fn parse(text: &str) -> Result<Vec<Statement>, AnalysisError> {
    let too_many =
        |what: &str, limit| Err(AnalysisError::Invalid(format!("a query has at most {limit} {what}")));
    if text.len() > QUERY_BYTES {
        return too_many("bytes; pass long lists as parameters", QUERY_BYTES);
    }
    let tokens =
        Tokenizer::new(&PostgreSqlDialect {}, text).tokenize_with_location().map_err(ParserError::from)?;
    let each = || tokens.iter().map(|token| &token.token);
    let is_listed = |token: &&Token| {
        matches!(
            token,
            Token::Whitespace(_) | Token::Comma | Token::Number(..) | Token::SingleQuotedString(_)
        )
    };
    if each().filter(|token| !is_listed(token)).count() > WORDS {
        return too_many("words and operators", WORDS);
    }
    let words = || each().filter_map(|token| if let Token::Word(word) = token { Some(word) } else { None });
    let joining = [Keyword::UNION, Keyword::INTERSECT, Keyword::EXCEPT, Keyword::JOIN];
    if words().filter(|word| joining.contains(&word.keyword)).count() > SET_OPERATIONS {
        return too_many("joins and unions", SET_OPERATIONS);
    }

    let names: HashSet<_> = words().map(|word| word.value.to_lowercase()).collect();
    let is_of_catalogue = !names.contains(EVENTS)
        && names.iter().any(|name| name.starts_with("pg_") || name == "information_schema");
    let mut statements = match is_of_catalogue {
        true => FOR_CATALOGUE.parse(text)?,
        false => Parser::new(&PostgreSqlDialect {}).with_tokens_with_locations(tokens).parse_statements()?,
    };
    for statement in &mut statements {
        if let ControlFlow::Break(cause) = statement.visit(&mut Adapter { depth: 0, is_of_catalogue }) {
            return Err(AnalysisError::Invalid(cause));
        }
    }
    Ok(statements)
}

pub(super) fn check_is_query(statement: &Statement) -> Result<(), AnalysisError> {
    match statement {
        Statement::Explain { statement, options: None, verbose: false, format: None, .. } => {
            check_is_query(statement)
        }
        // They show estimates, which count events that the user may not read.
        Statement::Explain { .. } => {
            Err(AnalysisError::Invalid("EXPLAIN takes no option but ANALYZE".into()))
        }
        Statement::Query(_)
        | Statement::ExplainTable { .. }
        | Statement::ShowTables { .. }
        | Statement::ShowColumns { .. } => Ok(()),
        _ => Err(AnalysisError::NotAQuery),
    }
}

/// A call of one of our own or DataFusion's functions.
pub(super) fn call(function: &str, arguments: impl IntoIterator<Item = Expr>) -> Expr {
    use datafusion::sql::sqlparser::ast::{Function, FunctionArg, FunctionArgumentList, FunctionArguments};

    let args = arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect();
    Expr::Function(Function {
        name: ObjectName::from(vec![Ident::new(function)]),
        args: FunctionArguments::List(FunctionArgumentList {
            args,
            duplicate_treatment: None,
            clauses: Vec::new(),
        }),
        parameters: FunctionArguments::None,
        uses_odbc_syntax: false,
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

struct Adapter {
    depth: usize,
    is_of_catalogue: bool,
}

fn gives_rows(name: &ObjectName) -> bool {
    json::ROW_FUNCTIONS
        .iter()
        .any(|function| name.to_string().to_lowercase().replace("jsonb", "json") == *function)
}

impl VisitorMut for Adapter {
    type Break = String;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<String> {
        if !self.is_of_catalogue {
            name_columns(&mut query.body);
        }
        refusals::of_body(&query.body)
            .map_or(ControlFlow::Continue(()), |cause| ControlFlow::Break(cause.into()))
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<String> {
        match table {
            TableFactor::Table { name, args: Some(_), .. } | TableFactor::Function { name, .. }
                if gives_rows(name) =>
            {
                ControlFlow::Break(format!(
                    "{name} goes in a select list, as in: select item->>'sku' from (select {name}(data->'items') as item from events)"
                ))
            }
            _ => ControlFlow::Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, _: &mut Expr) -> ControlFlow<String> {
        self.depth += 1;
        if self.depth > DEPTH {
            return ControlFlow::Break(format!(
                "an expression is more than {DEPTH} deep; use IN for a long chain of ORs"
            ));
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<String> {
        self.depth -= 1;
        let function = match &*expr {
            Expr::Function(function) => function,
            Expr::AtTimeZone { timestamp, time_zone } => {
                *expr = call(times::AT_TIME_ZONE, [*timestamp.clone(), *time_zone.clone()]);
                return ControlFlow::Continue(());
            }
            Expr::Cast { expr: value, data_type, .. }
                if !self.is_of_catalogue && !matches!(**value, Expr::Value(_)) =>
            {
                *expr = call(
                    casts::LABEL,
                    [expr.clone(), Expr::value(Value::SingleQuotedString(data_type.to_string()))],
                );
                return ControlFlow::Continue(());
            }
            other => {
                return refusals::of_expression(other)
                    .map_or(ControlFlow::Continue(()), |cause| ControlFlow::Break(cause.into()));
            }
        };
        let name = function.name.to_string().to_lowercase();
        if gives_rows(&function.name) {
            let rows = call("unnest", [expr.clone()]);
            // The mark of JSON would not outlast it.
            let data_type = if name.ends_with("elements") { DataType::JSON } else { DataType::Text };
            *expr =
                Expr::Cast { kind: CastKind::Cast, expr: rows.into(), data_type, array: false, format: None };
        } else if name == "to_regtype" && self.is_of_catalogue {
            // psycopg looks types up with this, which the catalogue lacks.
            let text = format!("(select max(oid) from pg_catalog.pg_type where typname = {})", function.args);
            match Parser::new(&PostgreSqlDialect {}).try_with_sql(&text).and_then(|mut it| it.parse_expr()) {
                Ok(look_up) => *expr = look_up,
                Err(cause) => return ControlFlow::Break(cause.to_string()),
            }
        }
        ControlFlow::Continue(())
    }
}

/// Names each unnamed column as it is written. DataFusion's own names show its types and casts.
fn name_columns(body: &mut SetExpr) {
    match body {
        SetExpr::Select(select) => {
            let mut taken = HashSet::default();
            for item in &mut select.projection {
                let SelectItem::UnnamedExpr(expr) = item else { continue };
                let is_column = matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                let written = expr.to_string();
                let name = unused(&written, &mut taken);
                if !is_column || name != written {
                    *item =
                        SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('"', name) };
                }
            }
        }
        SetExpr::SetOperation { left, right, .. } => {
            [left, right].into_iter().for_each(|side| name_columns(side))
        }
        _ => {}
    }
}

/// `name`, or else the first of `name_1`, `name_2` and so on that is not taken.
pub(super) fn unused(name: &str, taken: &mut HashSet<String>) -> String {
    let mut names = [name.to_owned()].into_iter().chain((1..).map(|n| format!("{name}_{n}")));
    names.find(|name| taken.insert(name.clone())).expect("they do not end")
}
