//! What each key does.

use ratatui::crossterm::event::KeyCode::{self, *};
use ratatui::crossterm::event::{KeyEvent, KeyModifiers};

use super::app::{App, Mode, View};
use super::feed::Update;
use super::outline::{Key, Order};
use super::past::Stride;
use crate::store::Sort;

/// What a key asks of the terminal.
#[derive(Debug, PartialEq, Eq)]
pub enum Effect {
    Quit,
    Repaint,
}

const VIEWS: [View; 3] = [View::Cgroups, View::Queues, View::Ended];
const ENDED_KEYS: &[Sort] = &[Sort::End, Sort::Lifetime, Sort::Cpu, Sort::Memory];

pub fn press(app: &mut App, key: KeyEvent) -> Option<Effect> {
    let code = match (key.modifiers.contains(KeyModifiers::CONTROL), key.code) {
        (true, Char('c')) => return Some(Effect::Quit),
        (true, Char('l')) => return Some(Effect::Repaint),
        (true, Char('h')) => Backspace,
        (true, _) => return None,
        (false, code) => code,
    };
    match (app.mode, code) {
        (Mode::Help, _) | (Mode::Filtering, Enter) => app.mode = Mode::Browsing,
        (Mode::Filtering, Char(typed)) => edit_filter(app, |text| text.push(typed)),
        (Mode::Filtering, Backspace) => edit_filter(app, |text| _ = text.pop()),
        (Mode::Filtering, Esc) => {
            app.mode = Mode::Browsing;
            edit_filter(app, String::clear);
        }
        (_, Char('q')) => return Some(Effect::Quit),
        _ => browse(app, code),
    }
    None
}

fn browse(app: &mut App, code: KeyCode) {
    let view = app.view as usize;
    let (cursor, length) = app.cursor();
    let page = cursor.page.cast_signed();
    match code {
        Up | Char('k') => cursor.move_by(-1, length),
        Down | Char('j') => cursor.move_by(1, length),
        PageUp => cursor.move_by(-page, length),
        PageDown => cursor.move_by(page, length),
        Home | Char('g') => cursor.move_by(isize::MIN, length),
        End | Char('G') => cursor.move_by(isize::MAX, length),
        Char(digit @ '1'..='3') => app.view = VIEWS[digit as usize - '1' as usize],
        Tab => app.view = VIEWS[(view + 1) % VIEWS.len()],
        BackTab => app.view = VIEWS[(view + VIEWS.len() - 1) % VIEWS.len()],
        Char('?') | F(1) => app.mode = Mode::Help,
        Char('/') => app.mode = Mode::Filtering,
        Char(',') => app.travel(Stride::Point, -1),
        Char('.') => app.travel(Stride::Point, 1),
        Char('[') => app.travel(Stride::Short, -1),
        Char(']') => app.travel(Stride::Short, 1),
        Char('{') => app.travel(Stride::Long, -1),
        Char('}') => app.travel(Stride::Long, 1),
        Char('0') => app.go_to(None),
        Char('z') if app.past.is_none() => match app.frozen.take() {
            Some(held) => app.absorb(Update::Records(held)),
            None => app.frozen = Some(Vec::new()),
        },
        Enter if app.view != View::Queues => app.shows_detail ^= true,
        Esc if app.shows_detail && app.view != View::Queues => app.shows_detail = false,
        Esc => edit_filter(app, String::clear),
        _ if app.view == View::Cgroups => arrange_cgroups(app, code),
        _ if app.view == View::Ended => app.relist_ended(|app| arrange_ended(app, code)),
        _ => {}
    }
}

fn arrange_cgroups(app: &mut App, code: KeyCode) {
    let row = app.cgroup_list.selected();
    let is_folded = row.is_some_and(|row| row.is_folded);
    let is_tree = !app.outline.flat;
    let is_open = is_tree
        && app.filter.is_empty()
        && !is_folded
        && app.selected_cgroup().is_some_and(|it| it.descendants > 0);
    let path = app.selected().map(|it| it.cgroup.clone());
    match code {
        Left | Char('h') if is_tree && !is_open => {
            app.select_cgroup(path.and_then(|it| it.parent()).as_ref());
        }
        Char('-') if is_tree => {
            let inner = app.timeline.cgroups.iter().filter(|it| it.parent.is_some());
            let parents = inner.filter(|it| it.descendants > 0);
            app.outline.folded.extend(parents.map(|it| it.sample.cgroup.clone()));
            // The cursor goes to what is still to be seen of its row.
            let lineage: Vec<_> = app.timeline.lineage(row.map(|row| row.index)).collect();
            let shown =
                lineage.iter().nth_back(1).map(|&it| &app.timeline.cgroups[it].sample.cgroup);
            app.select_cgroup(shown.cloned().as_ref());
        }
        _ => app.relist_cgroups(|App { outline, .. }| match code {
            Left | Char('h' | ' ') if is_open => outline.folded.extend(path),
            Right | Char('l' | ' ') => outline.folded.retain(|it| Some(it) != path.as_ref()),
            Char('+' | '=') => outline.folded.clear(),
            Char('t') => outline.flat ^= true,
            Char('s') => outline.order.step(Key::ALL, 1),
            Char('S') => outline.order.step(Key::ALL, -1),
            Char('c') => outline.order = Order::by(Key::Cpu),
            Char('m') => outline.order = Order::by(Key::Memory),
            Char('n') => outline.order = Order::by(Key::Name),
            Char('r') => outline.order.reversed ^= true,
            _ => {}
        }),
    }
}

fn arrange_ended(App { ended_order: order, .. }: &mut App, code: KeyCode) {
    match code {
        Char('s') => order.step(ENDED_KEYS, 1),
        Char('S') => order.step(ENDED_KEYS, -1),
        Char('c') => *order = Order::by(Sort::Cpu),
        Char('m') => *order = Order::by(Sort::Memory),
        Char('r') => order.reversed ^= true,
        _ => {}
    }
}

/// The cursor goes to the first cgroup that a new filter admits, and stays put when it is cleared.
fn edit_filter(app: &mut App, edit: impl FnOnce(&mut String)) {
    app.relist_cgroups(|app| app.relist_ended(|app| edit(&mut app.filter.0)));
    app.relist_queues();
    if !app.filter.is_empty() {
        let mut samples =
            app.cgroup_list.rows.iter().map(|it| &app.timeline.cgroups[it.index].sample);
        app.cgroup_list.cursor.row = samples.position(|it| app.filter.admits(it)).unwrap_or(0);
    }
}
