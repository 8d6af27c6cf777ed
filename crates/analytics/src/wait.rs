//! Lengths of time as people read them.

/// In the largest unit that fits, with two or three digits: `4.2 ms`, `17 min`, `120 d`.
pub fn spell_wait(seconds: f64) -> String {
    const UNITS: [(f64, &str); 5] =
        [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s"), (0.001, "ms")];

    if seconds == 0.0 {
        return "0 s".to_owned();
    }
    let (size, unit) = UNITS.into_iter().find(|(size, _)| seconds.abs() >= *size).unwrap_or(UNITS[4]);
    let number = seconds / size;
    format!("{number:.*} {unit}", usize::from(number.abs() < 9.95))
}
