//! The sizes that an open task gets default schedules for. Each costs a search before the first
//! answer, so a task has only those at which its best schedule is plainly another.

use tunesmith_ir::{Func, Isa, Role, Shape, SizeSymbol, Task};

use super::{Values, symbols_of, with_typical};

/// The numbers of rows for a product with weights: one, a few, and many. The few are a prime, so that
/// their schedule cannot rely on dividing them evenly.
const ROWS: [i64; 3] = [1, 23, 512];
/// A product whose weights serve this many rows gains little from a schedule for more.
const ENOUGH_ROWS: f64 = 48.0;
/// A task with this many operations has a schedule that suits any larger size.
const ENOUGH_WORK: f64 = 65536.0;
/// At this length a tensor that grows with its square, such as attention's scores, is too large for
/// any cache, so a schedule does not store it whole.
const LONG: i64 = 2048;

/// A recurrence is scheduled for at least this many steps.
const STEPS: i64 = 64;

/// Lengthens the task's recurrences. A schedule for a single step need not keep their order.
pub fn with_enough_steps(task: Task) -> Task {
    let mut values = Values::new();
    for stage in &task.func.stages {
        let carried = stage.recurrence().into_iter().flat_map(|it| it.carried);
        let symbols = carried.flat_map(|it| symbols_of(stage.axes[it.axis].extent));
        let short = symbols.filter(|symbol| symbol.typical < STEPS);
        values.extend(short.map(|symbol| (symbol.number, STEPS.min(symbol.most))));
    }
    let longer = (!values.is_empty()).then(|| with_typical(&task, &values));
    longer.filter(|longer| longer.func.verify().is_ok()).unwrap_or(task)
}

/// The task at each of its rungs.
pub fn rungs(task: Task, isa: Isa) -> Vec<Task> {
    let Some(rows) = row_symbol(&task.func) else { return vec![task] };
    let at = |rung: i64| {
        let is_new = rung != rows.typical && (rows.least..=rows.most).contains(&rung);
        let task = is_new.then(|| with_typical(&task, &Values::from([(rows.number, rung)])));
        task.filter(|task| task.func.verify().is_ok()).map(with_enough_steps)
    };
    let mut tasks = vec![task.clone()];
    let long = has_square_temporary(&task.func, rows).then(|| at(LONG)).flatten();
    // A GPU's compiler takes a good part of a second for each, so it gets only the rung that saves memory.
    if isa.gpu().is_some() {
        return tasks.into_iter().chain(long).collect();
    }
    if let Some(typical_rows) = rows_per_weight(&task.func) {
        let has_few_rows = |task: &Task| rows_per_weight(&task.func) < Some(ENOUGH_ROWS);
        let mut rungs =
            Vec::from_iter(ROWS[..2].iter().filter_map(|&n| at(n)).filter(has_few_rows));
        // If the symbol counts the rows themselves, a larger sample brings blocks for the caches.
        if typical_rows < 2.0 * rows.typical as f64 || has_few_rows(&task) {
            let many = (ROWS[2] * rows.typical / (typical_rows as i64).max(1)).min(rows.most);
            rungs.extend(at(many));
            tasks.retain(|_| rows.typical == 1 || rows.typical == many);
        }
        tasks.extend(rungs);
    } else if is_product(&task.func) {
        tasks.extend(at(1).filter(|task| task.func.work() >= ENOUGH_WORK));
    }
    // Rows that are each too small for vectors or threads must be scheduled together.
    let most_work = tasks.iter().map(|task| task.func.work()).fold(1.0, f64::max);
    if 16.0 * most_work < ENOUGH_WORK {
        tasks.extend(at((rows.typical * (ENOUGH_WORK / task.func.work()) as i64).min(rows.most)));
    }
    tasks.extend(long);
    tasks.extend(tasks.is_empty().then(|| task.clone()));
    tasks
}

/// The symbol that the number of the output's rows follows, or else the number of its terms. An
/// image has several such symbols, and so has none.
fn row_symbol(func: &Func) -> Option<SizeSymbol> {
    let last = func.stages.last()?;
    let mut open = func.tensor(last.output).shape.clone();
    if !open.is_open() {
        open = last.axes.iter().map(|axis| axis.extent).collect();
    }
    open.retain(|extent| extent.is_open());
    open.dedup();
    let rows = match Vec::from_iter(open.iter().filter(|extent| extent.typical() > 1))[..] {
        [] => open.first()?,
        [only] => only,
        _ => return None,
    };
    symbols_of(*rows).into_iter().max_by_key(|symbol| symbol.typical)
}

fn is_product(func: &Func) -> bool {
    let mut terms = func.stages.iter().filter_map(|stage| stage.body.reduction());
    terms.any(|(.., term)| term.reads().windows(2).any(|pair| pair[0] != pair[1]))
}

/// How many multiply-adds there are for each weight in a reduction, if there are such weights.
fn rows_per_weight(func: &Func) -> Option<f64> {
    let terms = func.stages.iter().filter_map(|stage| stage.body.reduction());
    let read = terms.flat_map(|(.., term)| term.reads()).map(|read| func.tensor(read.tensor));
    let weights = read.filter(|tensor| tensor.role == Role::Constant && tensor.elements() != 1);
    let weights = weights.map(|tensor| tensor.elements().typical()).max()?;
    Some(func.flops() / 2.0 / weights as f64)
}

/// Whether a tensor inside the function has two axes that follow the symbol.
fn has_square_temporary(func: &Func, symbol: SizeSymbol) -> bool {
    let temporaries = func.stages.iter().filter(|stage| !func.outputs.contains(&stage.output));
    temporaries.map(|stage| &func.tensor(stage.output).shape).any(|shape| {
        shape.iter().filter(|&&extent| symbols_of(extent).contains(&symbol)).count() > 1
    })
}
