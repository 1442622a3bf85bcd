//! Proposes values near a given one, for repair, search and mutation alike.
//!
//! Whatever judges them is a black box. Landmarks and a doubling ladder give places to look; between the first
//! that is accepted and its refused neighbour, bisection finds the edge.

mod text;

use chrono::{DateTime, SecondsFormat};
use fastrand::Rng;
use serde_json::Value;

pub use self::text::{homoglyph, look_alikes, step};
use crate::base::time::{is_time, time_of};
use crate::model::Request;

/// How many of the state's numbers and times are tried, nearest first.
const FROM_STATE: usize = 16;

/// Values at which a limit may lie.
pub struct Landmarks {
    /// From the policy and the schema, which are no secret.
    written: Vec<Value>,
    /// The state's numbers and times. Its other text is never proposed: it may be someone else's.
    in_state: Vec<Value>,
    /// The smallest step that the schema allows.
    step: Option<f64>,
}

impl Landmarks {
    pub fn new<'a>(
        constants: impl Iterator<Item = &'a Value>,
        schema: Option<&'a Value>,
        state: Option<&Value>,
    ) -> Self {
        let key = |name: &str| schema?.get(name);
        let limits = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "const"];
        let limits = limits.into_iter().filter_map(key);
        let options = key("enum").and_then(Value::as_array).into_iter().flatten();
        let (mut in_state, mut pending) = (Vec::new(), Vec::from_iter(state));
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(entries) => pending.extend(entries.values()),
                Value::Number(_) => in_state.push(value.clone()),
                _ if is_time(value) => in_state.push(value.clone()),
                _ => {}
            }
        }
        let whole = key("type").is_some_and(|kind| kind == "integer").then_some(1.0);
        let step = key("multipleOf").and_then(Value::as_f64).filter(|&step| step > 0.0).or(whole);
        Self { written: constants.chain(limits).chain(options).cloned().collect(), in_state, step }
    }

    /// For a number that counts things.
    pub fn in_whole_steps(self) -> Self {
        Self { step: Some(1.0), ..self }
    }
}

/// One of the places to look for a limit on a number or a time, drawn at random.
pub fn draw(value: &Value, landmarks: &Landmarks, now: &Value, rng: &mut Rng) -> Option<Value> {
    /// About two years in seconds: systems differ on what they make of far-off dates.
    const REACH: u64 = 1 << 26;
    let axis = Axis::of(value, landmarks)?;
    let start = axis.position(value)?;
    let mut proposals = axis.proposals(start, landmarks, now);
    proposals.retain(|position| position.abs_diff(start) <= REACH);
    rng.choice(proposals).map(|position| axis.value(position))
}

/// The two neighbouring values between `from` and `to` at which `has_changed` turns true.
pub fn edge(
    from: &Value,
    to: &Value,
    landmarks: &Landmarks,
    mut has_changed: impl FnMut(&Value) -> bool,
) -> Option<[Value; 2]> {
    let axis = Axis::of(to, landmarks)?;
    let ends = [axis.position(from)?, axis.position(to)?];
    Some(bisect(ends, |position| has_changed(&axis.value(position))).map(|end| axis.value(end)))
}

/// The two neighbouring positions, from `no` towards `yes`, at which `accepts` turns true.
pub fn bisect([mut no, mut yes]: [i64; 2], mut accepts: impl FnMut(i64) -> bool) -> [i64; 2] {
    while no.abs_diff(yes) > 1 {
        let middle = no.midpoint(yes);
        *(if accepts(middle) { &mut yes } else { &mut no }) = middle;
    }
    [no, yes]
}

/// The call's arguments with the nearest value of `name` that `accepts` takes, if one is found.
pub fn nearest(
    request: Request<'_>,
    name: &str,
    landmarks: &Landmarks,
    accepts: impl Fn(&Value) -> bool,
) -> Option<Value> {
    let refused = request.args.get(name)?;
    let with = |value: Value| {
        let mut args = request.args.clone();
        args[name] = value;
        Some(args).filter(&accepts)
    };
    if let Some(axis) = Axis::of(refused, landmarks) {
        let now = Value::from(request.now.text.as_str());
        // Paying nothing, or being paid, is no repair of a payment.
        let sign = refused.as_f64().filter(|&n| n != 0.0).map(|n| if n > 0.0 { 1 } else { -1 });
        let flips = |position: i64| sign.is_some_and(|sign| position.signum() != sign);
        let accepts = |position| !flips(position) && with(axis.value(position)).is_some();
        let position = axis.search(refused, landmarks, &now, accepts)?;
        return with(axis.value(position));
    }
    match refused {
        Value::Bool(truth) => with((!truth).into()),
        Value::String(text) => {
            let mut words: Vec<&str> = landmarks.written.iter().filter_map(Value::as_str).collect();
            words.sort_by_cached_key(|word| strsim::levenshtein(word, text));
            words.into_iter().find_map(|word| with(word.into()))
        }
        _ => None,
    }
}

/// Lays the values of an ordered type out on the whole numbers.
#[derive(Clone, Copy)]
pub enum Axis {
    /// In steps of this size.
    Number(f64),
    /// In seconds, keeping this offset.
    Time(chrono::FixedOffset),
}

impl Axis {
    /// Positions stay where a double can still tell neighbours apart.
    pub const EDGE: i64 = 1 << 50;
    /// Where the schema names no step, numbers are taken for money.
    pub const CENT: f64 = 0.01;

    fn of(value: &Value, landmarks: &Landmarks) -> Option<Self> {
        match value {
            Value::Number(_) => Some(Self::Number(landmarks.step.unwrap_or(Self::CENT))),
            _ => time_of(value).map(|time| Self::Time(*time.offset())),
        }
    }

    pub fn position(self, value: &Value) -> Option<i64> {
        let position = match self {
            Self::Number(step) => (value.as_f64()? / step).round() as i64,
            Self::Time(_) => time_of(value)?.timestamp(),
        };
        Some(position.clamp(-Self::EDGE, Self::EDGE))
    }

    pub fn value(self, position: i64) -> Value {
        match self {
            Self::Number(step) => {
                // Dividing by 100 gives the double that "0.07" does; multiplying by 0.01 may not.
                let steps = position as f64;
                let number = if step < 1.0 { steps / step.recip() } else { steps * step };
                if number.fract() == 0.0 { (number as i64).into() } else { number.into() }
            }
            Self::Time(offset) => (DateTime::from_timestamp(position, 0))
                .map(|time| time.with_timezone(&offset).to_rfc3339_opts(SecondsFormat::Secs, true))
                .into(),
        }
    }

    /// Places to look, nearest to `start` first.
    fn proposals(self, start: i64, landmarks: &Landmarks, now: &Value) -> Vec<i64> {
        let mut in_state: Vec<i64> =
            landmarks.in_state.iter().filter_map(|value| self.position(value)).collect();
        in_state.sort_by_key(|position| position.abs_diff(start));
        in_state.dedup();
        let origin = self.position(now).unwrap_or(0);
        let written = landmarks.written.iter().filter_map(|value| self.position(value));
        // For rules that repeat: multiples of a constant, and hours of the day.
        let periods: Vec<i64> = match self {
            Self::Number(_) => written
                .clone()
                .filter(|&period| period > 1)
                .flat_map(|period| [0, period].map(|up| start - start.rem_euclid(period) + up))
                .collect(),
            Self::Time(_) => {
                (-24..=24).map(|hour| start - start.rem_euclid(3600) + hour * 3600).collect()
            }
        };
        in_state.truncate(FROM_STATE);
        let marks = written.chain(periods).chain(in_state).chain([origin, start]);
        let rungs = (1..Self::EDGE.ilog2()).flat_map(|power| [1 << power, -(1 << power)]);
        // Rungs from the origin find a narrow range that lies far from the start.
        let ladders = rungs.flat_map(|rung: i64| {
            [Some(start + rung), (rung.abs() < (start - origin).abs()).then_some(origin + rung)]
        });
        let mut proposals: Vec<i64> =
            marks.flat_map(|mark| [mark - 1, mark, mark + 1]).chain(ladders.flatten()).collect();
        proposals.sort_by_key(|&position| (position.abs_diff(start), position));
        proposals.dedup();
        proposals
    }

    fn search(
        self,
        refused: &Value,
        landmarks: &Landmarks,
        now: &Value,
        accepts: impl Fn(i64) -> bool,
    ) -> Option<i64> {
        let start = self.position(refused)?;
        // The farthest position known to be refused, below the start and above it.
        let mut refused = [start; 2];
        let mut best: Option<i64> = None;
        for proposal in self.proposals(start, landmarks, now) {
            let side = usize::from(proposal > start);
            if best.is_some_and(|best| {
                usize::from(best > start) == side
                    || refused[side].abs_diff(start) >= best.abs_diff(start)
            }) {
                continue;
            }
            if !accepts(proposal) {
                refused[side] = proposal;
                continue;
            }
            let [_, yes] = bisect([refused[side], proposal], &accepts);
            if let Some(other_side) = best.replace(yes) {
                return Some(std::cmp::min_by_key(other_side, yes, |edge| edge.abs_diff(start)));
            }
        }
        best
    }
}
