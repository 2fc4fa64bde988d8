//! Who is calling, and what someone other than root may do. That comes from the socket, and never from a request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use cgwarden_common::model::{CgroupPath, Limit, Printable, Resource, Size};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use super::error::ApiError;
use super::socket::Credentials;
use crate::control::{Action, ContainerRef, Decision, Launch, Name, Resize, SizeRequest};
use crate::kernel::user::Account;
use crate::policy::queue::Class;
use crate::policy::workload::Workload;
use crate::runtime::ControlHandle;

/// For how long a user's groups are cached.
const ACCOUNT_TTL: Duration = Duration::from_secs(10);

/// For a job that names no limit on processes, since it leaves that of its user's session.
const USUAL_PIDS: u64 = 4_096;

/// The routes that change something and are open to members. Each checks whose job it is.
const OPEN_ROUTES: [&str; 5] = ["/v1/launch", "/v1/enter", "/v1/finish", "/v1/resize", "/v1/kill"];

/// A member of the configured group.
#[derive(Clone)]
pub struct Member {
    pub uid: u32,
    pub pid: u32,
    pub account: Arc<Account>,
}

/// A member, or else root.
pub struct Caller(pub Option<Member>);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Self::Rejection> {
        Ok(Self(request.extensions.get().cloned()))
    }
}

pub fn forbidden(why: impl ToString) -> ApiError {
    ApiError::new(StatusCode::FORBIDDEN, why)
}

/// Stands before every route of the socket.
pub async fn admit(
    State(control): State<ControlHandle>,
    mut request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if let Some(&Credentials { uid, pid }) =
        request.extensions().get::<Credentials>().filter(|it| !it.is_trusted())
    {
        let group = control.setup().config.borrow().access.group.clone();
        let group = group.ok_or_else(|| forbidden("only root may use the daemon"))?;
        let account = account(uid).await?;
        if !account.groups.contains(&group) {
            return Err(forbidden(format!("only root and the group {group} may use the daemon")));
        }
        if request.method() != Method::GET && !OPEN_ROUTES.contains(&request.uri().path()) {
            return Err(forbidden("only root may do that"));
        }
        request.extensions_mut().insert(Member { uid, pid, account });
    }
    Ok(next.run(request).await)
}

async fn account(uid: u32) -> Result<Arc<Account>, ApiError> {
    static KNOWN: Mutex<BTreeMap<u32, (Instant, Arc<Account>)>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().retain(|_, (at, _)| at.elapsed() < ACCOUNT_TTL);
    if let Some((_, account)) = KNOWN.lock().get(&uid) {
        return Ok(Arc::clone(account));
    }
    let found = spawn_blocking(move || Account::of(uid)).await.map_err(forbidden)?;
    let account = Arc::new(found.map_err(|error| forbidden(format!("{error:#}")))?);
    KNOWN.lock().insert(uid, (Instant::now(), Arc::clone(&account)));
    Ok(account)
}

impl Member {
    /// Goes before the names of their jobs, so that they can take no name that another relies on.
    pub fn prefix(&self) -> String {
        let by_name = format!("{}.", self.account.name);
        let is_distinct = !self.account.name.contains('.') && by_name.parse::<Name>().is_ok();
        if is_distinct { by_name } else { format!("{}.", self.uid) }
    }

    fn named(&self, name: &Name) -> Result<Name, ApiError> {
        let (text, prefix) = (name.to_string(), self.prefix());
        match text == Workload::unnamed_run(self.pid) || text.starts_with(&prefix) {
            true => Ok(name.clone()),
            false => (prefix + &text)
                .parse()
                .map_err(|error| ApiError::new(StatusCode::BAD_REQUEST, error)),
        }
    }

    pub async fn require_own(
        &self,
        control: &ControlHandle,
        cgroup: &CgroupPath,
    ) -> Result<(), ApiError> {
        match control.job(cgroup).await? {
            Some(job) if job.uid == self.uid => Ok(()),
            _ => Err(forbidden(format!("{cgroup} is no job of yours"))),
        }
    }

    /// The launch as they may make it.
    pub async fn launch(
        &self,
        control: &ControlHandle,
        launch: Launch,
    ) -> Result<Launch, ApiError> {
        if launch.user.is_some() || launch.autoscale.as_ref().is_some_and(|it| it.open) {
            return Err(forbidden("only root may give --user or --autoscale-open"));
        }
        check_request(&launch.size)?;
        let mut launch = Launch { name: self.named(&launch.name)?, launcher: self.pid, ..launch };
        let (hierarchies, name) = (&control.setup().hierarchies, &launch.name);
        let cgroup = name.cgroup(hierarchies.subtree());
        if launch.resume && hierarchies.require(&cgroup).is_ok() {
            self.require_own(control, &cgroup).await?;
        }
        let preflight = Launch { dry_run: true, resume: false, ..launch.clone() };
        let decision = control.launch(preflight).await?;
        self.check_outcome(control, &launch.size, &decision)?;
        if decision.to.limits.get(&Resource::Pids).is_none() {
            let limits = [(Resource::Pids, Limit::At(USUAL_PIDS))].into_iter().collect();
            launch.size.size = launch.size.size.with(&Size { limits, ..Size::default() });
        }
        Ok(launch)
    }

    pub async fn resize(
        &self,
        control: &ControlHandle,
        resize: Resize,
    ) -> Result<Resize, ApiError> {
        let cgroup = match &resize.container {
            ContainerRef::Path(cgroup) => cgroup.clone(),
            ContainerRef::Name(name) => {
                self.named(name)?.cgroup(control.setup().hierarchies.subtree())
            }
            ContainerRef::Pod(pod) => return Err(forbidden(format!("{pod} is no job of yours"))),
        };
        self.require_own(control, &cgroup).await?;
        if resize.action.releases() || resize.persist {
            return Err(forbidden("only root may release a container, or give --persist"));
        }
        check_request(&resize.size)?;
        let resize = Resize { container: ContainerRef::Path(cgroup), ..resize };
        if resize.action != Action::Cancel {
            let preflight = Resize { dry_run: true, wait: false, ..resize.clone() };
            self.check_outcome(control, &resize.size, &control.resize(preflight).await?)?;
        }
        Ok(resize)
    }

    /// A job leaves the limits of its user's session, so it must have limits that its queue is charged for.
    fn check_outcome(
        &self,
        control: &ControlHandle,
        request: &SizeRequest,
        decision: &Decision,
    ) -> Result<(), ApiError> {
        let (queue, user) = (&decision.queue, Printable::from(&*self.account.name));
        if !control.setup().config.borrow().access.allows(
            &self.account.name,
            &self.account.groups,
            queue,
        ) {
            return Err(forbidden(format!(
                "{user} may not use the queue {queue}. Choose another with --queue"
            )));
        }
        // A factor would widen any gap that a profile has left between the two.
        let Size { requests, limits } = decision.to.resolved();
        let is_apart =
            |of: &Resource| limits.get(of).and_then(|it| it.amount()) != requests.get(of);
        if request.relative.types().iter().any(is_apart) {
            return Err(forbidden(
                "its limit is not its request, so give an amount and not a step",
            ));
        }
        let is_bounded =
            |of: &Resource| decision.to.limits.get(of).and_then(|it| it.amount()).is_some();
        if ![Resource::Cpu, Resource::Memory].iter().all(is_bounded)
            || decision.class != Class::Guaranteed
        {
            return Err(forbidden(
                "only root may run a job without limits. Give both, as in --set cpu=1,memory=1Gi",
            ));
        }
        Ok(())
    }
}

fn check_request(request: &SizeRequest) -> Result<(), ApiError> {
    let SizeRequest { size, relative, class, priority, .. } = request;
    let limits = size.limits.iter().map(|(of, limit)| (of, limit.amount()));
    if !limits.eq(size.requests.iter().map(|(of, it)| (of, Some(it))))
        || relative.requests != relative.limits
    {
        return Err(forbidden(
            "only root may lift a limit, or set one apart from its request. Use --set",
        ));
    }
    if *priority < 0 || *class == Some(Class::Opportunistic) {
        return Err(forbidden("only root may give a priority below 0, or the class opportunistic"));
    }
    Ok(())
}
