//! Integer index expressions that know their ranges. Views, windows, tilings and gathers dissolve into them.

mod mask;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Add, Mul, Sub};
use std::sync::Arc;

use smallvec::SmallVec;

pub use mask::{Condition, Mask};

/// An integer in `0..extent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Var {
    /// In a kernel, the axis's number.
    pub id: usize,
    /// One more than its greatest value.
    pub extent: u64,
}

/// An integer in `0..extent` that is known only at run time, such as the row of a table that a token names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Datum {
    /// In a kernel, the number of the value that gives it.
    pub id: usize,
    /// One more than its greatest value. Whoever makes a datum has clamped it.
    pub extent: u64,
    /// The variables that it may change with, in their order.
    pub along: Vec<Var>,
}

impl Datum {
    /// The same datum with each variable replaced.
    pub fn substitute(&self, replace: &impl Fn(Var) -> Index) -> Self {
        let mut along = Vec::new();
        self.along.iter().for_each(|&var| replace(var).each_var(&mut |var| along.push(var)));
        along.sort_unstable();
        along.dedup();
        Self { along, ..*self }
    }
}

/// A term of an [`Index`]. A dividend is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Atom {
    /// A variable.
    Var(Var),
    /// A quotient.
    Div(Arc<Index>, i64),
    /// A remainder.
    Mod(Arc<Index>, i64),
    /// A position that comes from data.
    Data(Arc<Datum>),
}

impl Atom {
    fn range(&self) -> (i64, i64) {
        match self {
            Self::Var(var) => (0, var.extent as i64 - 1),
            Self::Div(dividend, divisor) => {
                let (low, high) = dividend.range();
                (low / divisor, high / divisor)
            }
            Self::Mod(_, divisor) => (0, divisor - 1),
            Self::Data(datum) => (0, datum.extent as i64 - 1),
        }
    }

    /// Whether it changes with a variable, other than by being that variable.
    fn hides(&self, id: usize) -> bool {
        match self {
            Self::Var(_) => false,
            Self::Div(dividend, _) | Self::Mod(dividend, _) => dividend.mentions(id),
            Self::Data(datum) => datum.along.iter().any(|var| var.id == id),
        }
    }
}

/// A constant plus multiples of atoms, in a canonical form, so that equal indices mostly compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Index {
    terms: SmallVec<[(Atom, i64); 3]>,
    constant: i64,
}

impl From<i64> for Index {
    fn from(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Self {
        Self { terms: SmallVec::from_iter([(atom, 1)]), constant: 0 }
    }
}

impl From<Datum> for Index {
    fn from(datum: Datum) -> Self {
        Atom::Data(datum.into()).into()
    }
}

impl Index {
    /// A variable in `0..extent`, or 0 if that is its only value.
    #[inline]
    pub fn var(id: usize, extent: u64) -> Self {
        if extent <= 1 { 0.into() } else { Atom::Var(Var { id, extent }).into() }
    }

    /// The sum of each coordinate times its stride.
    pub fn dot(coords: &[Self], strides: &[i64]) -> Self {
        let products = coords.iter().zip(strides).map(|(coord, &stride)| coord.clone() * stride);
        products.fold(Self::default(), Add::add).recombined()
    }

    /// The row-major position of `coords` in `shape`.
    pub fn flatten(coords: &[Self], shape: &[u64]) -> Self {
        let steps = coords.iter().zip(shape);
        steps
            .fold(Self::default(), |flat, (coord, &extent)| flat * extent as i64 + coord.clone())
            .recombined()
    }

    /// The coordinates of this row-major position. The first is not wrapped.
    pub fn unflatten(&self, shape: &[u64]) -> Vec<Self> {
        let mut coords = vec![Self::default(); shape.len()];
        let first = shape.iter().position(|&extent| extent != 1).unwrap_or(shape.len());
        let mut rest = self.clone();
        for axis in (first..shape.len()).rev() {
            (rest, coords[axis]) =
                if axis == first { (0.into(), rest) } else { rest.div_mod(shape[axis] as i64) };
        }
        coords
    }

    /// The atoms, each with its coefficient.
    #[inline]
    pub fn terms(&self) -> &[(Atom, i64)] {
        &self.terms
    }

    /// The constant term.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.constant
    }

    /// The index without its constant term.
    #[inline]
    pub fn varying(&self) -> Self {
        Self { terms: self.terms.clone(), constant: 0 }
    }

    /// The value, if it does not vary.
    #[inline]
    pub fn as_constant(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    /// Bounds on the least and the greatest value.
    #[inline]
    pub fn range(&self) -> (i64, i64) {
        self.terms.iter().fold((self.constant, self.constant), |(low, high), (atom, scale)| {
            let (from, to) = atom.range();
            let (a, b) = (from.saturating_mul(*scale), to.saturating_mul(*scale));
            (low.saturating_add(a.min(b)), high.saturating_add(a.max(b)))
        })
    }

    /// Calls `visit` on this index and on every dividend within it.
    pub fn walk(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        for (atom, _) in &self.terms {
            if let Atom::Div(dividend, _) | Atom::Mod(dividend, _) = atom {
                dividend.walk(visit);
            }
        }
    }

    /// Calls `visit` on every variable that the index changes with, perhaps more than once.
    pub fn each_var(&self, visit: &mut impl FnMut(Var)) {
        for (atom, _) in &self.terms {
            match atom {
                Atom::Var(var) => visit(*var),
                Atom::Div(dividend, _) | Atom::Mod(dividend, _) => dividend.each_var(visit),
                Atom::Data(datum) => datum.along.iter().copied().for_each(&mut *visit),
            }
        }
    }

    /// Calls `visit` on every datum, perhaps more than once.
    pub fn each_datum(&self, visit: &mut impl FnMut(&Datum)) {
        for (atom, _) in &self.terms {
            match atom {
                Atom::Var(_) => {}
                Atom::Div(dividend, _) | Atom::Mod(dividend, _) => dividend.each_datum(visit),
                Atom::Data(datum) => visit(datum),
            }
        }
    }

    /// Whether it depends on data.
    pub fn has_data(&self) -> bool {
        self.terms.iter().any(|(atom, _)| match atom {
            Atom::Var(_) => false,
            Atom::Div(dividend, _) | Atom::Mod(dividend, _) => dividend.has_data(),
            Atom::Data(_) => true,
        })
    }

    /// Whether it depends on data, and has a stride along none of its variables. Then no two elements that it
    /// names are known to be neighbours.
    pub fn is_scattered(&self) -> bool {
        self.has_data() && self.linear().all(|(var, _)| self.stride(var.id).is_none())
    }

    /// The variables that stand outside any quotient or remainder, with their coefficients.
    #[inline]
    pub fn linear(&self) -> impl Iterator<Item = (Var, i64)> {
        self.terms.iter().filter_map(|(atom, scale)| match atom {
            Atom::Var(var) => Some((*var, *scale)),
            _ => None,
        })
    }

    /// The coefficient of a variable outside any quotient or remainder.
    #[inline]
    pub fn coefficient(&self, id: usize) -> i64 {
        self.linear().find(|(var, _)| var.id == id).map_or(0, |(_, scale)| scale)
    }

    /// Whether a variable occurs anywhere.
    #[inline]
    pub fn mentions(&self, id: usize) -> bool {
        self.coefficient(id) != 0 || self.stride(id).is_none()
    }

    /// What one step of a variable adds, unless a quotient, a remainder or a datum changes with it.
    #[inline]
    pub fn stride(&self, id: usize) -> Option<i64> {
        (!self.terms.iter().any(|(atom, _)| atom.hides(id))).then(|| self.coefficient(id))
    }

    /// The value for these values of the variables, with each datum in the middle of its range.
    pub fn evaluate(&self, value: &impl Fn(Var) -> i64) -> i64 {
        self.terms.iter().fold(self.constant, |sum, (atom, scale)| match atom {
            Atom::Var(var) => sum + value(*var) * scale,
            Atom::Div(dividend, divisor) => sum + dividend.evaluate(value) / divisor * scale,
            Atom::Mod(dividend, divisor) => sum + dividend.evaluate(value) % divisor * scale,
            Atom::Data(datum) => sum + datum.extent as i64 / 2 * scale,
        })
    }

    /// The index with each variable replaced, and simplified again.
    pub fn substitute(&self, replace: &impl Fn(Var) -> Self) -> Self {
        self.rewritten(replace, &|datum| datum.substitute(replace).into())
    }

    /// The index with each variable and each datum replaced, and simplified again.
    pub fn rewritten(&self, var: &impl Fn(Var) -> Self, datum: &impl Fn(&Datum) -> Self) -> Self {
        if self.terms.is_empty() {
            return self.constant.into();
        }
        let parts = self.terms.iter().map(|(atom, scale)| match atom {
            Atom::Var(old) => var(*old) * *scale,
            Atom::Div(dividend, divisor) => dividend.rewritten(var, datum).div_mod(*divisor).0 * *scale,
            Atom::Mod(dividend, divisor) => dividend.rewritten(var, datum).div_mod(*divisor).1 * *scale,
            Atom::Data(old) => datum(old) * *scale,
        });
        parts.fold(Self::from(self.constant), Add::add).recombined()
    }

    /// The same, given the quotient of one division in it.
    pub fn with_quotient(&self, of: (&Self, i64), quotient: &Self) -> Self {
        let parts = self.terms.iter().map(|(atom, scale)| {
            let (Atom::Div(dividend, divisor) | Atom::Mod(dividend, divisor)) = atom else {
                return Self::from(atom.clone()) * *scale;
            };
            let (whole, rest) = match (&**dividend, *divisor) == of {
                true => (quotient.clone(), Self::clone(dividend) - quotient.clone() * *divisor),
                false => dividend.with_quotient(of, quotient).div_mod(*divisor),
            };
            (if matches!(atom, Atom::Div(..)) { whole } else { rest }) * *scale
        });
        parts.fold(Self::from(self.constant), Add::add)
    }

    /// The index with one variable replaced.
    pub fn with(&self, id: usize, value: &Self) -> Self {
        self.substitute(&|var| if var.id == id { value.clone() } else { Atom::Var(var).into() })
    }

    /// The quotient, rounded down, and the remainder by a positive number.
    pub fn div_mod(&self, divisor: i64) -> (Self, Self) {
        let (mut whole, mut rest) = self.split(divisor);
        let (low, high) = rest.range();
        let carry = low.div_euclid(divisor);
        whole.constant += carry;
        rest.constant -= carry * divisor;
        if high.div_euclid(divisor) == carry {
            return (whole, rest);
        }
        if let Some((unit, even)) = rest.unwrapped(divisor) {
            let (units, within) = even.div_mod(unit);
            let (quotient, remainder) = units.div_mod(divisor / unit);
            return (whole + quotient, remainder * unit + within);
        }
        if let Some((factor, coarse, fine)) = rest.factor(divisor) {
            let (quotient, remainder) = coarse.div_mod(divisor / factor);
            return (whole + quotient, remainder * factor + fine);
        }
        let (quotient, remainder) = match &rest.terms[..] {
            [(Atom::Mod(x, period), 1)] if rest.constant == 0 && period % divisor == 0 => {
                let (quotient, remainder) = x.div_mod(divisor);
                (quotient.div_mod(period / divisor).1, remainder)
            }
            [(Atom::Div(x, first), 1)] if first.checked_mul(divisor).is_some() => {
                let dividend = Self::clone(x) + rest.constant * first;
                (dividend.div_mod(first * divisor).0, Atom::Mod(rest.into(), divisor).into())
            }
            _ => {
                let dividend = Arc::new(rest);
                (Atom::Div(dividend.clone(), divisor).into(), Atom::Mod(dividend, divisor).into())
            }
        };
        (whole + quotient, remainder)
    }

    /// The remainder by `modulus`, if it is the same for all values of the variables.
    pub fn residue(&self, modulus: i64) -> Option<i64> {
        let mut rest = self.split(modulus).1;
        let unwraps = |(atom, scale): &(Atom, i64)| matches!(atom, Atom::Mod(_, m) if m.wrapping_mul(*scale) % modulus == 0);
        while let Some(at) = rest.terms.iter().position(unwraps) {
            if let (Atom::Mod(dividend, _), scale) = rest.terms.remove(at) {
                rest = (rest + Self::clone(&dividend) * (scale % modulus)).split(modulus).1;
            }
        }
        rest.as_constant().map(|constant| constant.rem_euclid(modulus))
    }

    /// If it takes a remainder away, as a row that is shifted to its alignment does: the factor of `divisor` by which it is
    /// aligned, and an equal index in which that factor divides every term.
    fn unwrapped(&self, divisor: i64) -> Option<(i64, Self)> {
        let unit = self.terms.iter().find_map(|term| match term {
            (Atom::Mod(_, period), -1) => Some(gcd(*period, divisor)).filter(|&unit| unit > 1),
            _ => None,
        })?;
        let is_unseen = |(atom, scale): &(Atom, i64)| matches!(atom, Atom::Mod(_, period) if period.checked_mul(*scale).is_some_and(|step| step % unit == 0));
        let mut index = self.clone();
        // Each `y % m` becomes `y - y / m * m`. A `y` may have remainders of its own, which then cancel those beside it.
        while let Some(at) = index.terms.iter().position(is_unseen) {
            if let (Atom::Mod(dividend, period), scale) = index.terms.remove(at) {
                index = index + (Self::clone(&dividend) - dividend.div_mod(period).0 * period) * scale;
            }
        }
        index.split(unit).1.terms.is_empty().then_some((unit, index))
    }

    /// Writes the index as `whole * divisor + rest`, where `whole` takes the terms that divide evenly.
    fn split(&self, divisor: i64) -> (Self, Self) {
        let (mut whole, mut rest) = (Self::default(), Self::from(self.constant));
        for (atom, scale) in &self.terms {
            match scale % divisor {
                0 => whole.terms.push((atom.clone(), scale / divisor)),
                _ => rest.terms.push((atom.clone(), *scale)),
            }
        }
        (whole, rest)
    }

    /// Writes the index as `factor * coarse + fine` with `fine` in `0..factor`, for the greatest factor
    /// above 1 that it finds among the divisors of `of`. Any number divides an `of` of 0.
    fn factor(&self, of: i64) -> Option<(i64, Self, Self)> {
        let mut scales: SmallVec<[i64; 8]> = self.terms.iter().map(|(_, scale)| scale.abs()).collect();
        scales.sort_unstable_by(|a, b| b.cmp(a));
        let mut factor = of;
        scales.into_iter().find_map(|scale| {
            factor = gcd(factor, scale);
            let (coarse, fine) = (factor > 1).then(|| self.split(factor))?;
            let (low, high) = fine.range();
            let carry = low.div_euclid(factor);
            (high.div_euclid(factor) == carry).then(|| (factor, coarse + carry, fine + -carry * factor))
        })
    }

    /// An index of the same sign that divides nothing, if this one's only division is added or taken away once.
    fn without_quotient(&self) -> Option<Self> {
        let mut others = self.terms.iter().filter(|(atom, _)| !matches!(atom, Atom::Var(_)));
        let (Some((quotient @ Atom::Div(dividend, divisor), sign @ (1 | -1))), None) =
            (others.next(), others.next())
        else {
            return None;
        };
        let rest = self.clone() - Self::from(quotient.clone()) * *sign;
        let (low, high) = rest.range();
        let is_small = low.abs().max(high.abs()).checked_mul(*divisor).is_some_and(|it| it < 1 << 30);
        let is_plain = dividend.terms.iter().all(|(atom, _)| matches!(atom, Atom::Var(_)));
        let rounding = if *sign < 0 { divisor - 1 } else { 0 };
        (is_small && is_plain).then(|| rest * *divisor + Self::clone(dividend) * *sign + rounding)
    }

    /// Joins `x / m * m + x % m` back into `x`, and `x / m % n * m + x % m` into `x % (m * n)`.
    fn recombined(mut self) -> Self {
        while let Some(joined) = self.terms.iter().find_map(|term| self.join(term)) {
            self = joined;
        }
        self
    }

    fn join(&self, (atom, scale): &(Atom, i64)) -> Option<Self> {
        let Atom::Mod(dividend, period) = atom else { return None };
        let step = scale.checked_mul(*period)?;
        let mut partners =
            self.terms.iter().filter(|(atom, scale)| *scale == step && !matches!(atom, Atom::Var(_)));
        partners.find_map(|(partner, _)| {
            let quotient = dividend.div_mod(*period).0;
            let (high, whole) = match partner {
                Atom::Mod(_, next) => {
                    (quotient.div_mod(*next).1, dividend.div_mod(period.checked_mul(*next)?).1)
                }
                _ => (quotient, Self::clone(dividend)),
            };
            let matches = high.terms[..] == [(partner.clone(), 1)];
            matches.then(|| self.clone() - high * step + (whole - atom.clone().into()) * *scale)
        })
    }
}

/// The greatest common divisor.
pub fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a.abs() } else { gcd(b, a % b) }
}

impl Add for Index {
    type Output = Self;

    fn add(mut self, other: Self) -> Self {
        if self.terms.is_empty() {
            return other + self.constant;
        }
        self.constant += other.constant;
        for (atom, scale) in other.terms {
            match self.terms.binary_search_by(|(mine, _)| mine.cmp(&atom)) {
                Ok(at) if self.terms[at].1 == -scale => drop(self.terms.remove(at)),
                Ok(at) => self.terms[at].1 += scale,
                Err(at) => self.terms.insert(at, (atom, scale)),
            }
        }
        self
    }
}

impl Add<i64> for Index {
    type Output = Self;

    fn add(mut self, constant: i64) -> Self {
        self.constant += constant;
        self
    }
}

impl Sub for Index {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self + other * -1
    }
}

impl Mul<i64> for Index {
    type Output = Self;

    fn mul(mut self, factor: i64) -> Self {
        if factor == 0 {
            return Self::default();
        }
        self.constant *= factor;
        self.terms.iter_mut().for_each(|(_, scale)| *scale *= factor);
        self
    }
}

impl fmt::Display for Index {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, (atom, scale)) in self.terms.iter().enumerate() {
            f.write_str(match (position, *scale < 0) {
                (0, false) => "",
                (0, true) => "-",
                (_, false) => " + ",
                (_, true) => " - ",
            })?;
            if scale.abs() != 1 {
                write!(f, "{}*", scale.abs())?;
            }
            match atom {
                Atom::Var(var) => write!(f, "i{}", var.id)?,
                Atom::Div(dividend, divisor) => write!(f, "div({dividend}, {divisor})")?,
                Atom::Mod(dividend, divisor) => write!(f, "mod({dividend}, {divisor})")?,
                Atom::Data(datum) => write!(f, "v{}", datum.id)?,
            }
        }
        match self.constant {
            constant if self.terms.is_empty() => write!(f, "{constant}"),
            0 => Ok(()),
            constant => write!(f, " {} {}", if constant < 0 { '-' } else { '+' }, constant.abs()),
        }
    }
}
