//! Finds the brackets, commas and colons of JSON text that are outside its strings, 64 bytes at a time.
//!
//! Each kind of byte becomes a mask with a bit for each place, so strings cost nothing to pass over.

use wide::u8x16;

const BLOCK: usize = 64;

#[derive(Clone)]
pub(super) struct Marks<'a> {
    text: &'a [u8],
    /// Where the next block starts.
    next: usize,
    /// Those of this block that have not been passed.
    marks: u64,
    /// All of this block's brackets.
    brackets: u64,
    /// All ones if the next block starts inside a string.
    in_string: u64,
    /// The next block starts just after a backslash.
    is_escaped: bool,
    pub has_met_escapes: bool,
}

impl<'a> Marks<'a> {
    #[inline(always)]
    pub fn new(text: &'a [u8]) -> Self {
        Self { text, next: 0, marks: 0, brackets: 0, in_string: 0, is_escaped: false, has_met_escapes: false }
    }

    /// Passes the next mark, and returns its place.
    #[inline(always)]
    pub fn next_mark(&mut self) -> Option<usize> {
        while self.marks == 0 {
            self.read_block()?;
        }
        let place = self.next - BLOCK + self.marks.trailing_zeros() as usize;
        self.marks &= self.marks - 1;
        Some(place)
    }

    /// Passes all up to the bracket that closes the one just passed.
    #[inline(always)]
    pub fn leave_brackets(&mut self) -> Option<()> {
        let mut depth = 1_usize;
        loop {
            let mut brackets = self.marks & self.brackets;
            while brackets != 0 {
                let bit = brackets.trailing_zeros();
                let opens = matches!(self.text[self.next - BLOCK + bit as usize], b'{' | b'[');
                depth = if opens { depth + 1 } else { depth - 1 };
                if depth == 0 {
                    self.marks &= u64::MAX << bit << 1;
                    return Some(());
                }
                brackets &= brackets - 1;
            }
            self.read_block()?;
        }
    }

    #[inline(always)]
    fn read_block(&mut self) -> Option<()> {
        let rest = self.text.get(self.next..).filter(|rest| !rest.is_empty())?;
        let [mut quotes, backslashes, brackets, separators] = match rest.first_chunk() {
            Some(block) => masks(block),
            None => {
                let mut padded = [0; BLOCK];
                padded[..rest.len()].copy_from_slice(rest);
                masks(&padded)
            }
        };
        if backslashes != 0 || self.is_escaped {
            let escaped;
            (escaped, self.is_escaped) = escapes(backslashes, self.is_escaped);
            (quotes, self.has_met_escapes) = (quotes & !escaped, true);
        }
        // A bit is set where an odd number of quotes lie at or before it.
        let inside =
            [1, 2, 4, 8, 16, 32].iter().fold(quotes, |bits, shift| bits ^ (bits << shift)) ^ self.in_string;
        self.in_string = (inside.cast_signed() >> 63).cast_unsigned();
        (self.marks, self.brackets) = ((brackets | separators) & !inside, brackets);
        self.next += BLOCK;
        Some(())
    }
}

/// Of the quotes, the backslashes, the brackets, and the commas and colons.
#[inline(always)]
fn masks(block: &[u8; BLOCK]) -> [u64; 4] {
    let mut masks = [0; 4];
    for (n, bytes) in block.as_chunks().0.iter().enumerate() {
        let (bytes, is) = (u8x16::from_array(*bytes), |bytes: u8x16, byte| bytes.simd_eq(u8x16::splat(byte)));
        // This turns square brackets into curly ones, and nothing else.
        let curled = bytes | u8x16::splat(0x20);
        let found = [
            is(bytes, b'"'),
            is(bytes, b'\\'),
            is(curled, b'{') | is(curled, b'}'),
            is(bytes, b',') | is(bytes, b':'),
        ];
        for (mask, found) in masks.iter_mut().zip(found) {
            *mask |= u64::from(found.to_bitmask()) << (16 * n);
        }
    }
    masks
}

/// The places that a backslash escapes, and whether the first of the next block is one.
#[cold]
fn escapes(backslashes: u64, is_first_escaped: bool) -> (u64, bool) {
    let mut escaped = u128::from(is_first_escaped);
    let mut rest = backslashes & !(escaped as u64);
    while rest != 0 {
        escaped |= 2 << rest.trailing_zeros();
        rest &= (rest - 1) & !(escaped as u64);
    }
    (escaped as u64, escaped >> BLOCK != 0)
}
