//! A route, which is served and described from the same declaration, and the OpenAPI description of a list of them.

use std::any::{TypeId, type_name};
use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::rejection::PathRejection;
use axum::extract::{Path, State};
use axum::routing::{MethodFilter, MethodRouter, on};
use axum::{Extension, Router};
use bytes::Bytes;
use http::Uri;
use serde::de::DeserializeOwned;
use utoipa::openapi::path::{OperationBuilder, Parameter};
use utoipa::openapi::request_body::RequestBody;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, Header, HttpMethod, Ref, RefOr, Required, Response, Schema};
use utoipa::{IntoParams, OpenApi, PartialSchema, ToSchema};

use super::access::Caller;
use super::call::{Answer, Call};
use super::input::{self, PageSize, Reason};
use super::problem::{PROBLEM_JSON, Problem};
use super::state::Admin;
use crate::overrides::InvalidField;

pub const PATH: &str = "/openapi.json";

const PROBLEMS: &str = "400: `field` is wrong. 401: no valid token. 403: another origin or host name, or a change with \
    a `read` token. 404: no such value or domain. 409: too many values. 413: too large. 429: too much at once. 503: the \
    store is down.";
const WARNING: &str = "Something that the change will not do, or that the answer lacks. It may be repeated.";

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Weir admin API",
        version = "1",
        description = "Change a client's limits while Weir runs, and see who is being refused. A token is needed if \
            WEIR_ADMIN_TOKEN or WEIR_ADMIN_TOKENS_FILE is set. One with the role `read` can only use GET, and one with domains finds no others. Every change \
            takes a `reason` for the audit log, as a parameter or as a field of its body."
    ),
    security(("token" = []), ()),
    components(schemas(PageSize, Problem))
)]
struct Preamble;

/// The parameters that a path can have.
#[derive(IntoParams)]
#[into_params(parameter_in = Path)]
#[expect(dead_code, reason = "only described")]
struct PathParameters {
    /// A value of the domain's `client_key`.
    client: String,
    /// A domain of the rules.
    domain: String,
    /// `key=value,key=value`. A backslash escapes `,`, `=` and itself, and `\xFF` is a raw byte.
    descriptor: String,
    /// The name of a list of address ranges.
    list: String,
    /// The `id` of a running penalty.
    id: String,
    /// A limit's name, or for all of a rule's limits the rule's, as in /v1/rules.
    limit: String,
}

pub type Schemas = Vec<(String, RefOr<Schema>)>;
/// Adds the schemas of a type and of its parts, and refers to the type's.
pub type Describe = fn(&mut Schemas) -> Ref;

pub struct Route {
    path: String,
    handler: MethodRouter<Arc<Admin>>,
    method: HttpMethod,
    id: String,
    about: String,
    parameters: Vec<Parameter>,
    /// The JSON body, and an example of it.
    body: Option<(Describe, &'static str)>,
    reply: Option<Describe>,
    has_csv: bool,
}

/// Declares a route. `id` is its `operationId`.
pub fn route<Q, R, F>(method: HttpMethod, path: &str, id: &str, handler: fn(Call<Q>) -> F) -> Route
where
    Q: DeserializeOwned + IntoParams + Send + 'static,
    R: ToSchema + 'static,
    F: Future<Output = Answer<R>> + Send + 'static,
{
    type PathValues = Result<Path<HashMap<String, String>>, PathRejection>;
    type Known = Extension<Arc<[String]>>;
    let serve = move |State(admin): State<Arc<Admin>>,
                      Extension(caller): Extension<Caller>,
                      known: Known,
                      path: PathValues,
                      uri: Uri,
                      body: Bytes| async move {
        let message = "the path must be UTF-8; in a descriptor, `\\xFF` is a raw byte";
        let Path(path) = path.map_err(|_| InvalidField::new("path", message))?;
        let admin = admin.confined_to(&caller.scope);
        admin.check_named_in(&path, &uri)?;
        handler(Call { admin, caller, path, query: input::query(&uri, &known)?, body })
            .await
            .map(|reply| reply.0)
    };
    let filter = match method {
        HttpMethod::Put => MethodFilter::PUT,
        HttpMethod::Post => MethodFilter::POST,
        HttpMethod::Patch => MethodFilter::PATCH,
        HttpMethod::Delete => MethodFilter::DELETE,
        _ => MethodFilter::GET,
    };
    Route {
        path: path.to_owned(),
        handler: on(filter, serve),
        method,
        id: id.to_owned(),
        about: String::new(),
        parameters: Q::into_params(|| None),
        body: None,
        reply: (TypeId::of::<R>() != TypeId::of::<()>()).then_some(describe::<R>),
        has_csv: false,
    }
}

impl Route {
    /// The first sentence is the summary, and the rest the description.
    pub fn about(self, text: impl Into<String>) -> Self {
        Self { about: text.into(), ..self }
    }

    pub fn takes<Body: ToSchema>(self, example: &'static str) -> Self {
        Self { body: Some((describe::<Body>, example)), ..self }
    }

    /// The body, or the reply of a route that takes none, can also be CSV.
    pub fn or_csv(self) -> Self {
        Self { has_csv: true, ..self }
    }

    /// This route lacks one parameter of its query's struct.
    pub fn without(mut self, parameter: &str) -> Self {
        self.parameters.retain(|it| it.name != parameter);
        self
    }

    pub fn add_to(self, router: Router<Arc<Admin>>) -> Router<Arc<Admin>> {
        let known: Arc<[String]> = self.parameters.into_iter().map(|it| it.name).collect();
        router.route(&self.path, self.handler.route_layer(Extension(known)))
    }

    fn operation(self, path: &str, schemas: &mut Schemas) -> OperationBuilder {
        let mut parameters = PathParameters::into_params(|| None);
        parameters.retain(|it| path.contains(&format!("{{{}}}", it.name)));
        parameters.extend(self.parameters);
        if self.method != HttpMethod::Get {
            parameters.extend(Reason::into_params(|| None));
        }
        let mut csv =
            self.has_csv.then(|| ("text/csv".to_owned(), Content::new(Some(String::schema())).into()));
        let body = self.body.map(|(describe, example)| {
            let json = Content::builder().schema(Some(describe(schemas))).example(example.parse().ok());
            let mut body = RequestBody::builder().content("application/json", json.build()).build();
            body.required = Some(Required::True);
            body.content.extend(csv.take());
            body
        });
        let mut done = Response::builder().description("Done.");
        if let Some(describe) = self.reply {
            done = done.content("application/json", Content::new(Some(describe(schemas))));
        }
        let mut done =
            done.header("Weir-Warning", Header::builder().description(Some(WARNING)).build()).build();
        done.content.extend(csv);
        let (summary, details) = self.about.split_once(". ").unzip();
        OperationBuilder::new()
            .operation_id(Some(self.id))
            .summary(summary.or(Some(&self.about)))
            .description(details)
            .parameters(Some(parameters).filter(|all| !all.is_empty()))
            .request_body(body)
            .response(if self.reply.is_some() { "200" } else { "204" }, done)
            .response("default", Ref::from_response_name("Problem"))
    }
}

pub fn of(routes: Vec<Route>) -> utoipa::openapi::OpenApi {
    let (mut description, mut schemas) = (Preamble::openapi(), Schemas::new());
    for route in routes {
        let (path, method) = (route.path.replace("{*", "{"), route.method.clone());
        description.paths.add_path_operation(&path, vec![method], route.operation(&path, &mut schemas));
    }
    let problem = Content::new(Some(reference::<Problem>()));
    let problem = Response::builder().description(PROBLEMS).content(PROBLEM_JSON, problem);
    let components = description.components.get_or_insert_default();
    components.schemas.extend(schemas);
    components.responses.insert("Problem".to_owned(), problem.into());
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    description
}

pub fn describe<T: ToSchema>(schemas: &mut Schemas) -> Ref {
    T::schemas(schemas);
    schemas.push((name::<T>(), T::schema()));
    reference::<T>()
}

/// Refers to the schema of a type that some route takes or gives.
pub fn reference<T: ToSchema>() -> Ref {
    Ref::from_schema_name(name::<T>())
}

/// The name of a type's schema. That of `Report<Nodes>` is `NodesReport`.
fn name<T>() -> String {
    type_name::<T>().trim_end_matches('>').rsplit('<').filter_map(|path| path.rsplit("::").next()).collect()
}
