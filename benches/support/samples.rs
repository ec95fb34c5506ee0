//! Medians and ranges.

/// Several measurements of one thing.
#[derive(Default)]
pub struct Samples(Vec<f64>);

impl FromIterator<f64> for Samples {
    fn from_iter<Values: IntoIterator<Item = f64>>(values: Values) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }
}

impl Samples {
    /// One figure of each run.
    pub fn of<Run>(runs: &[Run], figure: impl Fn(&Run) -> f64) -> Self {
        runs.iter().map(figure).collect()
    }

    pub fn min(&self) -> f64 {
        self.0[0]
    }

    pub fn median(&self) -> f64 {
        self.0[(self.0.len() - 1) / 2].midpoint(self.0[self.0.len() / 2])
    }

    pub fn max(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}
