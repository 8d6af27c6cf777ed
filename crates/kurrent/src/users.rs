//! The `Users` service.

use annals_access::{User, UserChange};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status};

use crate::errors;
use crate::proto::users::{
    ChangeRequest, Details, DetailsReply, ResetRequest, SaveRequest, Time, UserRequest, users_server,
};
use crate::wire::{self, required, session};

pub struct Users;

#[tonic::async_trait]
impl users_server::Users for Users {
    type DetailsStream = BoxStream<'static, Result<DetailsReply, Status>>;

    async fn create(&self, request: Request<SaveRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let user = required(request.options, "options")?;
        let (password, full_name, roles) = (Some(user.password), Some(user.full_name), Some(user.roles));
        done(
            session.create_user(&user.login, UserChange { password, full_name, roles, disabled: None }).await,
        )
    }

    /// The password that comes with an update is ignored, as it is in KurrentDB.
    async fn update(&self, request: Request<SaveRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let user = required(request.options, "options")?;
        let change =
            UserChange { full_name: Some(user.full_name), roles: Some(user.roles), ..UserChange::default() };
        done(session.update_user(&user.login, change).await)
    }

    async fn delete(&self, request: Request<UserRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        done(session.delete_user(&required(request.options, "options")?.login).await)
    }

    async fn disable(&self, request: Request<UserRequest>) -> Result<Response<()>, Status> {
        set_disabled(request, true).await
    }

    async fn enable(&self, request: Request<UserRequest>) -> Result<Response<()>, Status> {
        set_disabled(request, false).await
    }

    /// With no login, all users.
    async fn details(&self, request: Request<UserRequest>) -> Result<Response<Self::DetailsStream>, Status> {
        let (session, request) = session(request);
        let users = match &*request.options.unwrap_or_default().login {
            "" => session.users(),
            login => session.user(login).map(|user| vec![user]),
        };
        let replies = users.map_err(errors::failed)?.into_iter().map(
            |User { login, full_name, roles, disabled, updated }| {
                let updated = Some(Time { ticks: wire::ticks(updated) });
                Ok(DetailsReply { user: Some(Details { login, full_name, roles, updated, disabled }) })
            },
        );
        Ok(Response::new(stream::iter(replies).boxed()))
    }

    async fn change_password(&self, request: Request<ChangeRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let change = required(request.options, "options")?;
        done(session.change_password(&change.login, &change.current, change.password).await)
    }

    async fn reset_password(&self, request: Request<ResetRequest>) -> Result<Response<()>, Status> {
        let (session, request) = session(request);
        let reset = required(request.options, "options")?;
        done(
            session
                .update_user(
                    &reset.login,
                    UserChange { password: Some(reset.password), ..UserChange::default() },
                )
                .await,
        )
    }
}

async fn set_disabled(request: Request<UserRequest>, disabled: bool) -> Result<Response<()>, Status> {
    let (session, request) = session(request);
    let change = UserChange { disabled: Some(disabled), ..UserChange::default() };
    done(session.update_user(&required(request.options, "options")?.login, change).await)
}

pub fn done<T>(outcome: Result<T, annals_node::Error>) -> Result<Response<()>, Status> {
    outcome.map(|_| Response::new(())).map_err(errors::failed)
}
