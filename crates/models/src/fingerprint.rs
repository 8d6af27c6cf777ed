//! Whether a change to a model's file calls for a rebuild.
//!
//! A handler can depend on anything at the top level, so all of the text counts, except the `views` and `roles` of an
//! exported object literal. Whatever is unusual counts as a change.

use oxc_allocator::Allocator;
use oxc_ast::ast::{ExportDefaultDeclarationKind, Statement};
use oxc_parser::Parser;
use oxc_span::{GetSpan, SourceType};

/// The parser recurses, and the engine has taken the text, with this much stack, before it gets here.
const STACK_BYTES: usize = 32 * annals_script::limits::STACK_BYTES;

/// Whether two scripts, both of which load, fill their targets alike.
pub fn makes_same_data(one: &str, other: &str) -> bool {
    one == other
        || std::thread::scope(|scope| {
            let compare = || parts(one).is_some_and(|parts_of_one| Some(parts_of_one) == parts(other));
            let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compare);
            thread.is_ok_and(|thread| thread.join().unwrap_or(false))
        })
}

/// The text of each top-level statement, and of each key of the definition that bears on its data.
fn parts(text: &str) -> Option<Vec<&str>> {
    let allocator = Allocator::default();
    let parsed = Parser::new(&allocator, text, SourceType::mjs()).parse();
    let mut parts = Vec::new();
    for statement in &parsed.program.body {
        if let Statement::ExportDefaultDeclaration(export) = statement
            && let ExportDefaultDeclarationKind::ObjectExpression(object) = &export.declaration
        {
            let key = |property| oxc_ast::ast::ObjectPropertyKind::as_property(property)?.key.static_name();
            let for_data =
                object.properties.iter().filter(|it| !matches!(key(it).as_deref(), Some("views" | "roles")));
            parts.push("export default");
            parts.extend(for_data.map(|property| property.span().source_text(text)));
        } else {
            parts.push(statement.span().source_text(text));
        }
    }
    (!parsed.panicked && !parts.is_empty()).then_some(parts)
}
