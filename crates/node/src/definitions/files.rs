//! What a definition's file name says.

const NAME_BYTES: usize = 200;

/// The name of the projection in a file, which may be in a folder. The error says what is wrong with it.
pub(crate) fn name_of(file: &str) -> Result<&str, String> {
    let base = file.rsplit(['/', '\\']).next().unwrap_or_default();
    match base.rsplitn(3, '.').collect::<Vec<_>>()[..] {
        [extension, kind, name]
            if extension.eq_ignore_ascii_case("js")
                && kind.eq_ignore_ascii_case(annals_projections::KIND) =>
        {
            check_name(name).map(|()| name)
        }
        _ => Err("its name gives no kind of definition; name it NAME.projection.js".to_owned()),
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
