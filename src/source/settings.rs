//! Where the rules come from.

use super::kubernetes::KubernetesSettings;
use super::listing::RuleFiles;
use super::xds::XdsSettings;
use crate::rules::LoadOptions;

#[derive(Clone, Debug)]
pub struct SourceSettings {
    pub files: RuleFiles,
    /// The xDS server. If there is one, `files` are not read.
    pub xds: Option<XdsSettings>,
    /// The ConfigMaps. If they are set, `files` are not read.
    pub kubernetes: Option<KubernetesSettings>,
    pub options: LoadOptions,
    /// Start even if the first load fails, and wait for good rules.
    pub start_without_rules: bool,
}
