//! Means and their 95% intervals.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub mean: f64,
    pub low: f64,
    pub high: f64,
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len().max(1) as f64
}

/// The lowest and highest score, taken to span 0 to 1 at least.
fn range<'a>(scores: impl IntoIterator<Item = &'a f64>) -> (f64, f64) {
    scores.into_iter().fold((0.0, 1.0), |(low, high), &score| (score.min(low), score.max(high)))
}

impl Estimate {
    /// Agresti and Coull's interval: two more scores at each end, so that a few equal scores do not look certain.
    pub fn of(scores: &[f64]) -> Self {
        let (low, high) = range(scores);
        Self::padded(scores, &[(low, 2.0), (high, 2.0)], (low, high))
    }

    /// Agresti and Min's interval for paired scores: half a pair more in each of the four corners.
    pub fn of_gain(before: &[f64], after: &[f64]) -> Self {
        let (low, high) = range(before.iter().chain(after));
        let span = high - low;
        let gains: Vec<_> = before.iter().zip(after).map(|(before, after)| after - before).collect();
        Self::padded(&gains, &[(-span, 0.5), (0.0, 1.0), (span, 0.5)], (-span, span))
    }

    fn padded(values: &[f64], padding: &[(f64, f64)], (least, most): (f64, f64)) -> Self {
        let weighted = || values.iter().map(|&value| (value, 1.0)).chain(padding.iter().copied());
        let count: f64 = weighted().map(|(_, weight)| weight).sum();
        let centre = weighted().map(|(value, weight)| value * weight).sum::<f64>() / count;
        let squares: f64 = weighted().map(|(value, weight)| (value - centre).powi(2) * weight).sum();
        let (mean, reach) = (mean(values), 1.96 * squares.sqrt() / count);
        Self { mean, low: (centre - reach).max(least).min(mean), high: (centre + reach).min(most).max(mean) }
    }
}

/// `{:+}` signs all three numbers.
impl std::fmt::Display for Estimate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { mean, low, high } = self;
        match f.sign_plus() {
            true => write!(f, "{mean:+.3} ({low:+.3} to {high:+.3})"),
            false => write!(f, "{mean:.3} ({low:.3} to {high:.3})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn intervals_cover_the_truth_about_as_often_as_they_claim() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (count, before, after) in [(10, 0.5, 0.9), (40, 0.2, 0.3), (200, 0.9, 0.95)] {
            let mut covered = [0, 0];
            for _ in 0..1000 {
                let [old, new] =
                    [before, after].map(|rate| (0..count).map(|_| f64::from(rng.f64() < rate)).collect::<Vec<_>>());
                let cases = [(Estimate::of(&new), after), (Estimate::of_gain(&old, &new), after - before)];
                for (hits, (estimate, truth)) in covered.iter_mut().zip(cases) {
                    *hits += usize::from((estimate.low..=estimate.high).contains(&truth));
                }
            }
            assert!(covered.iter().all(|hits| (910..=995).contains(hits)), "{count}: {covered:?}");
        }
    }

    #[test]
    fn one_task_proves_nothing() {
        assert!(Estimate::of_gain(&[0.0], &[1.0]).low < 0.0);
    }
}
