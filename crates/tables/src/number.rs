//! Reads one number as people write it, and writes it as JSON without changing a digit.

use crate::Decimal;

/// Above this, `1e400` is likelier a code than a number, and no float could hold it.
const MAX_EXPONENT: u16 = 307;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sign {
    None,
    Minus,
    /// A negative as ledgers write it: `(12.50)` or `12.50-`.
    Ledger,
}

/// The parts of a written number.
pub(crate) struct Numeral<'a> {
    sign: Sign,
    whole: &'a str,
    /// What stands between the thousands in `whole`.
    group_mark: Option<char>,
    pub fraction: Option<&'a str>,
    exponent: &'a str,
}

impl<'a> Numeral<'a> {
    /// Refuses leading zeros and plus signs: they belong to codes and phone numbers, and would be lost.
    pub fn parse(text: &'a str, decimal: Decimal) -> Option<Numeral<'a>> {
        let (decimal_mark, thousands_mark) = match decimal {
            Decimal::Point => ('.', ','),
            Decimal::Comma => (',', '.'),
        };
        let (sign, body) = split_sign(text);
        let (lead, mut rest) = split_digits(body);

        let is_group_mark = |&c: &char| c == thousands_mark || " \u{a0}\u{202f}\u{2009}'\u{2019}".contains(c);
        let group_mark = rest.chars().next().filter(is_group_mark);
        if lead.starts_with('0') && (lead.len() > 1 || group_mark.is_some()) {
            return None;
        }
        if let Some(mark) = group_mark {
            if !(1..=3).contains(&lead.len()) {
                return None;
            }
            while let Some(after) = rest.strip_prefix(mark) {
                let (group, after) = split_digits(after);
                if group.len() != 3 {
                    return None;
                }
                rest = after;
            }
        }
        let whole = &body[..body.len() - rest.len()];

        let (fraction, exponent) = match rest.strip_prefix(decimal_mark).map(split_digits) {
            Some(("", _)) => return None,
            Some((fraction, exponent)) => (Some(fraction), exponent),
            None if whole.is_empty() => return None,
            None => (None, rest),
        };
        (exponent.is_empty() || (group_mark.is_none() && is_exponent(exponent))).then_some(Numeral {
            sign,
            whole,
            group_mark,
            fraction,
            exponent,
        })
    }

    /// Whether this could also be a phone number (`612 345 678`), a footnote (`(1)`), a grade (`2-`) or an IP
    /// address.
    pub fn is_doubtful(&self) -> bool {
        self.group_mark == Some(' ')
            || self.sign == Sign::Ledger
            || self.whole.parse::<std::net::Ipv4Addr>().is_ok()
    }

    pub fn write_json(&self, out: &mut String) {
        if self.sign != Sign::None {
            out.push('-');
        }
        match self.group_mark {
            Some(mark) => out.extend(self.whole.split(mark)),
            None if self.whole.is_empty() => out.push('0'),
            None => out.push_str(self.whole),
        }
        if let Some(fraction) = self.fraction {
            out.push('.');
            out.push_str(fraction);
        }
        out.push_str(self.exponent);
    }
}

fn split_sign(text: &str) -> (Sign, &str) {
    if let Some(body) = text.strip_prefix(['-', '\u{2212}']) {
        return (Sign::Minus, body);
    }
    let bracketed = text.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    bracketed.or_else(|| text.strip_suffix('-')).map_or((Sign::None, text), |body| (Sign::Ledger, body))
}

fn is_exponent(text: &str) -> bool {
    let power = text.strip_prefix(['e', 'E']).and_then(|power| power.parse::<i16>().ok());
    power.is_some_and(|power| power.unsigned_abs() <= MAX_EXPONENT)
}

/// Splits `text` after its leading ASCII digits.
pub(crate) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
