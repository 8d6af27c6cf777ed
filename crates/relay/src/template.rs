//! Which stream a message goes to.

use annals_store::category_of;

/// A stream's name with attributes or columns in braces.
#[derive(Clone, Debug)]
pub struct Template {
    /// Text and names in turn, starting with text.
    parts: Vec<String>,
    /// For a message that lacks one of the names.
    otherwise: Option<String>,
}

impl Template {
    /// The error says what is wrong with it.
    pub fn parse(text: &str) -> Result<Self, String> {
        let braces: Vec<_> = text.matches(['{', '}']).collect();
        let parts: Vec<_> = text.split(['{', '}']).map(str::to_owned).collect();
        if text.is_empty()
            || braces.chunks(2).any(|pair| pair != ["{", "}"])
            || parts.iter().skip(1).step_by(2).any(String::is_empty)
        {
            return Err(format!(
                "{text:?} is not a stream's name with attributes in braces, such as order-{{subject}}"
            ));
        }
        Ok(Self { parts, otherwise: None })
    }

    /// A category of its own, so that no sender can pick just any stream.
    pub fn by_subject(category: &str) -> Self {
        let category = category.replace('-', "_");
        Self { parts: vec![format!("{category}-"), "subject".to_owned()], otherwise: Some(category) }
    }

    pub(crate) fn fill(&self, value: impl Fn(&str) -> Option<String>) -> Result<String, String> {
        let filled = self.parts.iter().enumerate().map(|(place, part)| match place % 2 {
            0 => Ok(part.clone()),
            _ => value(&part.to_lowercase())
                .filter(|value| !value.is_empty())
                .ok_or_else(|| format!("it has no {part} to name its stream")),
        });
        filled.collect::<Result<_, _>>().or_else(|cause| self.otherwise.clone().ok_or(cause))
    }

    /// The category of all its streams, if they have just one.
    pub(crate) fn category(&self) -> Option<&str> {
        category_of(&self.parts[0]).or_else(|| (self.parts.len() == 1).then_some(&*self.parts[0]))
    }
}
