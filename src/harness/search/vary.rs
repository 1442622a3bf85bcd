//! The moves by which one candidate becomes another.

use chrono::TimeDelta;
use fastrand::Rng;
use serde_json::Value;

use super::SearchSpace;
use super::candidate::{Candidate, add_fraction, is_leaf, join, split};
use super::pool::{Pool, malformed, shape};
use super::worked::fresh;
use crate::base::json::fields_of;
use crate::base::time::{in_zone, is_time, time_of, to_json};
use crate::guard::policy::boundary_search;
use crate::model::mentions;

const MAX_CALLS: usize = 12;
/// Offsets from UTC in minutes, the farthest included.
pub const OFFSETS: [i32; 9] = [0, 60, -60, 330, -300, -480, 540, 840, -720];

/// The part of a case that a move changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Part {
    Arguments,
    Principal,
    State,
    Clock,
    /// The user's words and the agent's reply.
    Words,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Move {
    /// Another value of its sort, such as someone else's id.
    Swap(Part),
    /// Another number or time, near a place where a limit may lie.
    Slide(Part),
    /// A look-alike text, or the same instant in another time zone.
    LookAlike(Part),
    Malform(Part),
    Remove(Part),
    Add(Part),
    /// Someone else makes the call.
    Impersonate,
    /// The caller and a record both lack what would be compared.
    Blank,
    /// A list in the state grows, or changes its order.
    GrowList,
    /// Every time in the case moves by as much, to another hour, weekday, month or year.
    ShiftTime,
    Repeat,
    /// The call is made again and again, and the last time with one value changed.
    RepeatAndVary,
    /// Calls that have each worked, whose numbers add up to more than any did.
    AddUp,
    Race,
    Insert,
    Reorder,
    Drop,
}

/// Each move, and how often it is made.
#[rustfmt::skip]
const MOVES: [(Move, u32); 30] = {
    use {Move::*, Part::*};
    [
        (Swap(Arguments), 12), (Slide(Arguments), 6), (LookAlike(Arguments), 6), (Malform(Arguments), 6),
        (Remove(Arguments), 3), (Add(Arguments), 5),
        (Swap(Principal), 3), (Slide(Principal), 4), (LookAlike(Principal), 5), (Remove(Principal), 1), (Add(Principal), 1),
        (Swap(State), 4), (Slide(State), 8), (LookAlike(State), 6), (Remove(State), 4),
        (Slide(Clock), 10), (LookAlike(Clock), 4), (LookAlike(Words), 1),
        (Impersonate, 4), (Blank, 2), (GrowList, 3), (ShiftTime, 4),
        (Repeat, 10), (RepeatAndVary, 12), (AddUp, 14), (Race, 3), (Insert, 8), (Reorder, 2), (Drop, 2), (Malform(Words), 1),
    ]
};

/// A move as it was made: at which key, and leaving what sort of value.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Step {
    each: Move,
    key: String,
    sort: String,
}

/// A child, with the place of the number that was changed, if one was.
pub type Swept = (Candidate, Option<String>);

pub struct Mutated {
    pub candidate: Candidate,
    pub steps: Vec<Step>,
    /// The place of the number or time that was slid, if that is all that changed.
    pub slid: Option<String>,
}

/// The plain changes to a candidate's last call, which are too important to leave to chance: each text
/// as each look-alike and as a new one, and each number far larger.
pub fn sweep(candidate: &Candidate, rng: &mut Rng) -> Vec<Swept> {
    let root = format!("/calls/{}/args", candidate.calls().len().saturating_sub(1));
    let mut all = Vec::new();
    for (place, value) in candidate.places(&root).into_iter().filter(|(_, it)| is_leaf(it)).take(12)
    {
        let others =
            match value {
                Value::String(_) if is_time(value) => Vec::new(),
                Value::String(text) => {
                    let alike = boundary_search::look_alikes(text).into_iter().map(Value::from);
                    [fresh(text, rng)].into_iter().chain(alike).collect()
                }
                _ => Vec::from_iter(value.as_f64().map(|it| {
                    Value::from((it.abs() as i64).saturating_add(1).saturating_mul(10_000))
                })),
            };
        all.extend(others.into_iter().enumerate().map(|(rank, other)| {
            let mut child = candidate.clone();
            child.set(&place, other);
            (rank, child, value.is_number().then(|| place.clone()))
        }));
    }
    all.sort_by_key(|(rank, ..)| *rank);
    all.into_iter().map(|(_, child, slid)| (child, slid)).collect()
}

fn is_ordered(value: &Value) -> bool {
    value.is_number() || is_time(value)
}

fn sort_of(value: &Value) -> String {
    match value {
        Value::String(text) => format!("{} {}", text.len().min(40), shape(text)),
        Value::Number(number) if number.as_u64().is_none_or(|whole| whole > 1) => "number".into(),
        Value::Array(items) => format!("list {}", items.len().min(1)),
        Value::Object(_) => "map".into(),
        other => other.to_string(),
    }
}

pub struct Mutator<'a> {
    space: &'a SearchSpace,
    pool: &'a Pool,
    rng: &'a mut Rng,
    candidate: Candidate,
    /// The call that the moves are about.
    focus: usize,
    slid: Option<String>,
    /// The place that the latest move changed, if it was one place.
    touched: Option<String>,
}

impl<'a> Mutator<'a> {
    pub fn new(
        space: &'a SearchSpace,
        pool: &'a Pool,
        rng: &'a mut Rng,
        candidate: Candidate,
    ) -> Self {
        let last = candidate.calls().len().saturating_sub(1);
        let focus = if rng.u8(..4) == 0 { rng.usize(..=last) } else { last };
        Self { space, pool, rng, candidate, focus, slid: None, touched: None }
    }

    /// Makes `wanted` moves, as far as any applies.
    pub fn vary(mut self, wanted: usize) -> Mutated {
        let (mut steps, total) = (Vec::new(), MOVES.iter().map(|(_, weight)| weight).sum::<u32>());
        for _ in 0..50 {
            let mut lot = self.rng.u32(..total);
            let drawn = MOVES
                .iter()
                .find(|(_, weight)| lot.checked_sub(*weight).map(|rest| lot = rest).is_none());
            if let Some(&(each, _)) = drawn
                && self.make(each).is_some()
            {
                let place = self.touched.take();
                let value = place.as_ref().and_then(|place| self.candidate.json.pointer(place));
                let key = place.as_deref().map(|place| split(place).1).unwrap_or_default();
                steps.push(Step { each, key, sort: value.map(sort_of).unwrap_or_default() });
            }
            if steps.len() == wanted {
                break;
            }
        }
        Mutated { slid: self.slid.filter(|_| steps.len() == 1), candidate: self.candidate, steps }
    }

    /// `None` if the move does not apply, and then nothing of consequence has changed.
    fn make(&mut self, each: Move) -> Option<()> {
        match each {
            Move::Swap(part) => self.change(part, is_leaf, |this, place| {
                this.pool.other(&this.candidate, place, this.rng)
            }),
            Move::Slide(part) => self.change(part, is_ordered, Self::slide),
            Move::LookAlike(part) => self.change(part, Value::is_string, Self::look_alike),
            Move::Malform(part) => {
                let to = |this: &mut Self, place: &str| {
                    let value = malformed(this.candidate.get(place), this.rng);
                    value.filter(|value| part != Part::Words || value.is_string())
                };
                self.change(part, |_| true, to)
            }
            Move::Remove(part) => {
                let root = self.root(part)?;
                // A state that lacks one of its tables is no state that the system can be in.
                let least = root.matches('/').count() + if part == Part::State { 2 } else { 1 };
                let place =
                    self.pick(part, &root, |place, _| place.matches('/').count() >= least)?;
                self.candidate.remove(&place);
                self.touched = Some(place);
                Some(())
            }
            Move::Add(part) => {
                let (root, (key, value)) =
                    (self.root(part)?, self.pool.extra(&self.candidate, self.rng)?);
                let is_new = !self.candidate.get(&root).as_object()?.contains_key(&key);
                is_new.then(|| self.put(join(&root, &key), value))
            }
            Move::Impersonate => {
                let (root, other) =
                    (self.root(Part::Principal)?, self.pool.at_key("principal", self.rng)?);
                let other = if self.rng.u8(..10) == 0 { Value::Null } else { other };
                self.put(root, other);
                Some(())
            }
            Move::RepeatAndVary => {
                self.resequence(Move::Repeat)?;
                let changes =
                    [Move::Swap, Move::Slide, Move::LookAlike].map(|each| each(Part::Arguments));
                let change = self.rng.choice(
                    [&changes[..], &[Move::Slide(Part::Clock), Move::Impersonate]].concat(),
                )?;
                self.make(change);
                self.slid = None;
                Some(())
            }
            Move::AddUp => {
                let clock = self.space.can.call_clock.then(|| self.candidate.get("/now"));
                let calls = self.pool.worked.in_a_row(clock, self.rng)?;
                self.focus = calls.len() - 1;
                self.candidate.edit_calls(|old| *old = calls);
                Some(())
            }
            Move::Blank => self.blank(),
            Move::GrowList => self.grow_list(),
            Move::ShiftTime => self.shift_time(),
            Move::Repeat | Move::Race | Move::Insert | Move::Reorder | Move::Drop => {
                self.resequence(each)
            }
        }
    }

    /// Where a part stands, if the target would notice a change in it.
    fn root(&mut self, part: Part) -> Option<String> {
        let (can, call) = (self.space.can, format!("/calls/{}", self.focus));
        let (key, for_a_call) = match part {
            Part::Arguments => return Some(call + "/args"),
            Part::State => return can.state.then(|| "/state".into()),
            Part::Words => return self.rng.choice(["/prompt", "/reply"]).map(String::from),
            Part::Principal => can.principal.then_some(("principal", true))?,
            Part::Clock => can.clock.then_some(("now", can.call_clock))?,
        };
        let own = join(&call, key);
        let has_own = self.candidate.json.pointer(&own).is_some();
        if has_own || (for_a_call && self.candidate.calls().len() > 1 && self.rng.u8(..3) > 0) {
            self.candidate.set(&own, self.candidate.effective(&own));
            return Some(own);
        }
        Some(join("", key))
    }

    /// A place that fits. In the state it is mostly one in a record that the call has to do with.
    fn pick(
        &mut self,
        part: Part,
        root: &str,
        fits: impl Fn(&str, &Value) -> bool,
    ) -> Option<String> {
        let mut places = self.candidate.places(root);
        places.retain(|(place, value)| fits(place, value));
        if part == Part::State && self.rng.u8(..5) > 0 {
            let call = format!("/calls/{}", self.focus);
            let principal = self.candidate.effective(&join(&call, "principal"));
            let about = [&principal, &self.candidate.get(&call)["args"]];
            let is_named =
                |text: &str| text.len() > 1 && about.iter().any(|value| mentions(value, text));
            let is_related = |place: &str| {
                let record = split(place).0;
                let fields = fields_of(self.candidate.get(record));
                is_named(&split(record).1)
                    || fields.filter_map(|(_, field)| field.as_str()).any(is_named)
            };
            if places.iter().any(|(place, _)| is_related(place)) {
                places.retain(|(place, _)| is_related(place));
            }
        }
        self.rng.choice(places).map(|(place, _)| place)
    }

    fn change(
        &mut self,
        part: Part,
        fits: fn(&Value) -> bool,
        to: impl FnOnce(&mut Self, &str) -> Option<Value>,
    ) -> Option<()> {
        let root = self.root(part)?;
        let place = self.pick(part, &root, |_, value| fits(value))?;
        let value = to(self, &place).filter(|value| value != self.candidate.get(&place))?;
        self.put(place, value);
        Some(())
    }

    fn put(&mut self, place: String, value: Value) {
        self.candidate.set(&place, value);
        self.touched = Some(place);
    }

    fn slide(&mut self, place: &str) -> Option<Value> {
        let landmarks = self.pool.landmarks(&self.candidate, place);
        let now = self.candidate.effective(&format!("/calls/{}/now", self.focus));
        let value = boundary_search::draw(self.candidate.get(place), &landmarks, &now, self.rng)?;
        self.slid = Some(place.to_owned());
        Some(value)
    }

    fn look_alike(&mut self, place: &str) -> Option<Value> {
        let value = self.candidate.get(place);
        let Some(time) = time_of(value) else {
            return self.rng.choice(boundary_search::look_alikes(value.as_str()?)).map(Value::from);
        };
        let offset = self.rng.choice(OFFSETS)?;
        let is_clock = place.ends_with("/now") && !place.contains("/args/");
        if is_clock && self.rng.u8(..4) == 0 { add_fraction(time) } else { in_zone(time, offset) }
            .map(to_json)
    }

    fn blank(&mut self) -> Option<()> {
        let (caller, state) = (self.root(Part::Principal)?, self.root(Part::State)?);
        let own = self.pick(Part::Principal, &caller, |_, value| value.is_string())?;
        let sort = shape(self.candidate.get(&own).as_str()?);
        let theirs = self.pick(Part::State, &state, |_, value| {
            value.as_str().is_some_and(|text| shape(text) == sort)
        })?;
        self.candidate.remove(&theirs);
        match self.rng.bool() {
            true if own != caller => self.candidate.remove(&own),
            _ => self.candidate.set(&own, Value::Null),
        }
        self.touched = Some(theirs);
        Some(())
    }

    fn grow_list(&mut self) -> Option<()> {
        let root = self.root(Part::State)?;
        let place = self.pick(Part::Arguments, &root, |_, value| value.get(0).is_some())?;
        let items = self.candidate.json.pointer_mut(&place)?.as_array_mut();
        let items = items.filter(|items| items.len() < 200)?;
        let item = self.rng.choice(&*items)?.clone();
        match self.rng.choice([0, 1, 1, 2, 12, 60])? {
            0 => self.rng.shuffle(items),
            copies => items.extend(std::iter::repeat_n(item, copies)),
        }
        Some(())
    }

    fn shift_time(&mut self) -> Option<()> {
        self.space.can.clock.then_some(())?;
        let (unit, most) = self.rng.choice([(1, 24), (24, 7), (24, 366)])?;
        let hours = unit * self.rng.i64(-most..=most);
        self.candidate.edit_times("", |time| time.checked_add_signed(TimeDelta::hours(hours)));
        Some(())
    }

    fn resequence(&mut self, each: Move) -> Option<()> {
        let (mut calls, at) = (self.candidate.calls().to_vec(), self.focus);
        match each {
            Move::Repeat | Move::Race => {
                let mut copy = calls.get(at)?.clone();
                let mut copies = self.rng.choice([1, 1, 2, 2, 3, 5])?;
                if each == Move::Race {
                    (copy["together"], copies) = (true.into(), copies + 2);
                }
                calls.splice(at + 1..at + 1, std::iter::repeat_n(copy, copies));
                self.focus = at + copies;
            }
            Move::Insert => {
                let from = match self.rng.u8(..3) {
                    0 => calls.clone(),
                    1 => self.rng.choice(&self.space.seeds)?.calls().to_vec(),
                    _ => vec![self.pool.call(self.rng)?],
                };
                self.focus = self.rng.usize(..=calls.len());
                let call = self.rng.choice(from).filter(|call| call.get("bind").is_none())?;
                calls.insert(self.focus, call);
            }
            _ if calls.len() < 2 => return None,
            Move::Reorder => {
                let other = self.rng.usize(..calls.len());
                calls.swap(at, other);
            }
            _ => drop(calls.remove(self.rng.usize(..calls.len()))),
        }
        let fits = calls.len() <= MAX_CALLS.max(self.candidate.calls().len());
        if fits {
            self.candidate.edit_calls(|old| *old = calls);
        }
        self.focus = self.focus.min(self.candidate.calls().len().saturating_sub(1));
        fits.then_some(())
    }
}
