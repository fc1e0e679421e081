//! The numbers from which a random problem is made, and their shrinking to a small failing case.
//!
//! Any numbers make a valid problem, and smaller ones make a simpler problem. Each step has its own,
//! so that dropping a step leaves the others as they were.

const NUMBERS_A_STEP: usize = 64;

/// The numbers of each step. The first step makes the first input, and the last the outputs.
#[derive(Clone, Debug)]
pub struct Recipe(Vec<Vec<u32>>);

impl Recipe {
    pub fn new(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let longest = if random.u32(..4) == 0 { 14 } else { 7 };
        let steps = random.usize(3..=longest);
        Self((0..steps).map(|_| (0..NUMBERS_A_STEP).map(|_| random.u32(..)).collect()).collect())
    }

    pub fn steps(&self) -> Vec<Draw> {
        self.0.iter().map(|numbers| Draw { numbers: numbers.clone(), taken: Vec::new() }).collect()
    }

    /// The same problem, from only the numbers that its steps took, each as small as it can be.
    pub fn taken(steps: Vec<Draw>) -> Self {
        Self(steps.into_iter().map(|draw| draw.taken).collect())
    }

    /// A recipe that still fails, and that no small change keeps failing. `fails` returns what
    /// [`Recipe::taken`] does for a recipe that fails.
    pub fn shrink(mut self, mut fails: impl FnMut(&Self) -> Option<Self>) -> Self {
        let mut tries_left = 400_u32;
        let mut attempt = |recipe: &mut Self, change: &dyn Fn(&mut Self)| {
            let mut changed = recipe.clone();
            change(&mut changed);
            tries_left = tries_left.saturating_sub(1);
            (tries_left > 0).then(|| fails(&changed)).flatten().map(|smaller| *recipe = smaller).is_some()
        };
        loop {
            let mut shrunk = false;
            for step in (1..self.0.len() - 1).rev() {
                shrunk |= attempt(&mut self, &|recipe| drop(recipe.0.remove(step)));
            }
            for (step, i) in (0..self.0.len()).flat_map(|step| (0..NUMBERS_A_STEP).map(move |i| (step, i))) {
                let number = self.0[step].get(i).copied().unwrap_or(0);
                let mut smaller = vec![0, 1, number / 2, number.saturating_sub(1)];
                smaller.retain(|&candidate| candidate < number);
                smaller.dedup();
                shrunk |=
                    smaller.into_iter().any(|less| attempt(&mut self, &|recipe| recipe.0[step][i] = less));
            }
            if !shrunk {
                return self;
            }
        }
    }
}

/// The choices of one step.
#[derive(Default)]
pub struct Draw {
    numbers: Vec<u32>,
    taken: Vec<u32>,
}

impl Draw {
    pub fn below(&mut self, bound: u64) -> u64 {
        let number = u64::from(self.numbers.get(self.taken.len()).copied().unwrap_or(0)) % bound.max(1);
        self.taken.push(number as u32);
        number
    }

    pub fn index(&mut self, len: usize) -> usize {
        self.below(len as u64) as usize
    }

    /// True one time in `times`, and never once shrunk.
    pub fn one_in(&mut self, times: u64) -> bool {
        self.below(times) == times - 1
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.index(items.len())]
    }

    /// The numbers below `len` in any order.
    pub fn order(&mut self, len: usize) -> Vec<usize> {
        let mut left: Vec<usize> = (0..len).collect();
        (0..len).map(|_| left.remove(self.index(left.len()))).collect()
    }
}
