//! The rules that came by xDS, before any amendment, so that commands can work on a saved copy.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::admin::call::{Answer, Call, in_background, reply};
use crate::admin::input::OnlyDomain;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct XdsRules {
    /// Each resource in force, as a document of a rule file. It is empty if the rules come from elsewhere.
    #[schema(value_type = Vec<Object>)]
    pub documents: Vec<Value>,
}

pub async fn list(Call { admin, query, .. }: Call<OnlyDomain>) -> Answer<XdsRules> {
    let domains = admin.domains();
    in_background(move || {
        let is_wanted =
            |domain: &str| domains.has(domain) && query.domain.as_deref().is_none_or(|it| it == domain);
        let own = domains.rules.received().iter().filter(|(domain, _)| is_wanted(domain));
        reply(XdsRules { documents: own.filter_map(|(_, json)| json.parse().ok()).collect() })
    })
    .await
}
