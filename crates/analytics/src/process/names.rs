//! Numbers for names, so that millions of events can be sorted and counted without their texts.

use foldhash::HashMap;

/// What one name costs apart from its bytes, with the slack of a table that grows by doubling.
const ENTRY_BYTES: usize = 96;

/// Numbers them from 0, in the order that they are first seen in.
#[derive(Default)]
pub(super) struct Names {
    numbers: HashMap<Box<[u8]>, u32>,
    pub bytes: usize,
}

impl Names {
    #[inline]
    pub fn number(&mut self, name: &[u8]) -> u32 {
        if let Some(number) = self.numbers.get(name) {
            return *number;
        }
        self.bytes += ENTRY_BYTES + name.len();
        self.adopt(name.into())
    }

    fn adopt(&mut self, name: Box<[u8]>) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(name).or_insert(next)
    }

    pub fn len(&self) -> usize {
        self.numbers.len()
    }

    /// In no order.
    pub fn each(&self) -> impl Iterator<Item = &[u8]> {
        self.numbers.keys().map(|name| &**name)
    }

    /// Takes in the names of `other`, and returns the number that each of its own has here.
    pub fn absorb(&mut self, other: Self) -> Vec<u32> {
        if self.numbers.is_empty() {
            *self = other;
            return (0..self.len() as u32).collect();
        }
        let mut numbers = vec![0; other.len()];
        other.numbers.into_iter().for_each(|(name, own)| numbers[own as usize] = self.adopt(name));
        numbers
    }

    /// By number.
    pub fn into_texts(self) -> Vec<String> {
        let mut texts = vec![String::new(); self.len()];
        for (name, number) in self.numbers {
            texts[number as usize] = String::from_utf8_lossy(&name).into_owned();
        }
        texts
    }
}
