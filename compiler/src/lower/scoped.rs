//! What is known in each of the scopes that are open, which is forgotten when its scope closes.

/// A stack with one entry for each open scope. The outermost is never left.
pub(super) struct Scoped<T>(Vec<T>);

impl<T: Default> Default for Scoped<T> {
    fn default() -> Self {
        Self(vec![T::default()])
    }
}

impl<T: Default> Scoped<T> {
    pub fn enter(&mut self) {
        self.0.push(T::default());
    }

    pub fn leave(&mut self) {
        self.0.pop();
    }

    pub fn current(&self) -> &T {
        &self.0[self.0.len() - 1]
    }

    pub fn current_mut(&mut self) -> &mut T {
        let last = self.0.len() - 1;
        &mut self.0[last]
    }

    /// Every open scope, from the innermost outwards.
    pub fn visible(&self) -> impl Iterator<Item = &T> {
        self.0.iter().rev()
    }
}
