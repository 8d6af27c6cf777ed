//! The kinds of definition, and what a file's name says.

const NAME_BYTES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// First, since models are checked against them.
    Upcast,
    Model,
    Projection,
    Sink,
    Source,
    Aggregate,
    Saga,
}

impl Kind {
    pub const ALL: &str = "aggregate, saga, model, projection, upcast, sink and source";

    pub fn named(name: &str) -> Option<Self> {
        [Self::Upcast, Self::Model, Self::Projection, Self::Sink, Self::Source, Self::Aggregate, Self::Saga]
            .into_iter()
            .find(|kind| kind.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Upcast => annals_script::UPCAST,
            Self::Model => annals_models::KIND,
            Self::Projection => annals_projections::KIND,
            Self::Sink => annals_relay::SINK,
            Self::Source => annals_relay::SOURCE,
            Self::Aggregate => annals_workflows::AGGREGATE,
            Self::Saga => annals_workflows::SAGA,
        }
    }
}

/// The definition in a file, which may be in a folder. The error says what is wrong with its name.
pub(crate) fn named_by(file: &str) -> Result<(Kind, &str), String> {
    let base = file.rsplit(['/', '\\']).next().unwrap_or_default();
    match base.rsplitn(3, '.').collect::<Vec<_>>()[..] {
        [extension, kind, name]
            if extension.eq_ignore_ascii_case("js")
                && let Some(kind) = Kind::named(kind) =>
        {
            if kind == Kind::Model { annals_models::Site::check_name(name) } else { check_name(name) }
                .map(|()| (kind, name))
        }
        _ => Err(format!(
            "its name gives no kind of definition; name it NAME.KIND.js, where the kinds are {}",
            Kind::ALL
        )),
    }
}

pub(crate) fn check_name(name: &str) -> Result<(), String> {
    if name.trim().is_empty()
        || name.len() > NAME_BYTES
        || name.starts_with('$')
        || name.contains(char::is_control)
    {
        return Err(format!(
            "a name has 1 to {NAME_BYTES} bytes, no control characters and no $ at its start; choose another"
        ));
    }
    Ok(())
}
