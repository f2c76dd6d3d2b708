//! The threads and the working memory that a session's plans share.

use std::sync::{Arc, Mutex};

use tunesmith_compile::{Error, Result, lock};
use tunesmith_runtime::{Plan, Pool, Progress, RunError, Workspace};

pub struct Runner {
    pool: Mutex<Arc<Pool>>,
    is_pinned: bool,
    /// The workspaces that no run is using. Each has grown to fit every plan that it has served.
    workspaces: Mutex<Vec<Workspace>>,
}

fn start_pool(threads: usize, is_pinned: bool) -> Result<Arc<Pool>> {
    let pool = if is_pinned { Pool::pinned(threads).map(Arc::new) } else { Pool::shared(threads) };
    pool.map_err(Error::failed)
}

impl Runner {
    pub fn new(threads: usize, is_pinned: bool) -> Result<Self> {
        Ok(Self {
            pool: start_pool(threads, is_pinned)?.into(),
            is_pinned,
            workspaces: Mutex::default(),
        })
    }

    /// The thread pool. It is started again if the process has forked, which loses the threads.
    pub fn pool(&self) -> Result<Arc<Pool>> {
        let mut pool = lock(&self.pool);
        if !pool.is_alive() {
            *pool = start_pool(pool.threads(), self.is_pinned)?;
        }
        Ok(Arc::clone(&pool))
    }

    /// Allocates the memory that a plan's first run needs.
    pub fn prepare(&self, plan: &Plan) -> Result<()> {
        plan.prepare().map_err(Error::failed)?;
        self.with_workspace(plan, |_, _| ())
    }

    /// Runs a plan. The outer error is a failure to get threads or memory, and the inner one comes
    /// from the plan.
    pub fn run(
        &self,
        plan: &Plan,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        goes_on: &mut dyn FnMut(Progress) -> bool,
    ) -> Result<Result<(), RunError>> {
        self.with_workspace(plan, |pool, workspace| {
            plan.run_watched(pool, workspace, inputs, outputs, goes_on)
        })
    }

    fn with_workspace<T>(
        &self,
        plan: &Plan,
        run: impl FnOnce(&Pool, &mut Workspace) -> T,
    ) -> Result<T> {
        let (pool, spare) = (self.pool()?, lock(&self.workspaces).pop());
        let workspace =
            spare.map_or_else(|| Workspace::new(plan, &pool), |spare| spare.grown(plan, &pool));
        let mut workspace = workspace.map_err(Error::failed)?;
        let result = run(&pool, &mut workspace);
        lock(&self.workspaces).push(workspace);
        Ok(result)
    }
}
