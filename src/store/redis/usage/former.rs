//! Carries usage over from format 1, which `former.lua` describes. Its keys stay until they expire.

use std::sync::LazyLock;

use bytes::{BufMut, Bytes};
use hashbrown::HashMap;

use super::parts::{UNREADABLE, UsageParts, doubles, number};
use crate::algorithm::SECOND;
use crate::store::redis::pool::Script;
use crate::store::usage::{Carried, Cause, Loss, Part, RowId, Series, Window};
use crate::store::{StoreError, Tag};

static SCRIPT: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("former.lua")));

impl UsageParts {
    /// Carries over what one tag has of a series, and says what it has. The flag is set if any of that was news.
    pub async fn carry_over(&self, series: Series, tag: Tag) -> Result<Option<(Carried, bool)>, StoreError> {
        let (mut all, mut has_news) = (None, false);
        for name in self.read_former(series, tag, Vec::new()).await?.lines() {
            let Some((window, carried)) = Carried::window(name) else { continue };
            all = Some(carried.and(all));
            for page in 0.. {
                let arguments = [name.to_owned(), window.to.to_string(), format!("{page}")];
                let reply = self.read_former(series, tag, arguments.map(Bytes::from).into()).await?;
                let mut lines = reply.lines();
                let (has_more, has_lost) = (lines.next() == Some("1"), lines.next() == Some("1"));
                has_news |= self.carry_page(series, tag, (window, carried.longest), lines).await?;
                if has_lost {
                    let (from, to) = (window.from * SECOND, self.clock.now().min(window.to * SECOND - 1));
                    self.witness.losses.note(Loss { series, cause: Cause::StoreLostData, from, to });
                }
                if !has_more {
                    break;
                }
            }
        }
        Ok(all.map(|all| (all, has_news)))
    }

    async fn carry_page(
        &self,
        series: Series,
        tag: Tag,
        (Window { from, to, next_to }, length): (Window, u64),
        records: impl Iterator<Item = &str>,
    ) -> Result<bool, StoreError> {
        let mut calls = HashMap::<Part, (Vec<u8>, Vec<Bytes>)>::new();
        for record in records {
            let [bucket, used, descriptor] =
                Vec::from_iter(record.splitn(3, ' ')).try_into().map_err(|_| UNREADABLE)?;
            let (row, used) = (RowId::new(descriptor), used.parse::<f64>().map_err(|_| UNREADABLE)?);
            if used > 0.0 {
                let call = calls.entry(Part::new(series, tag, row, length * SECOND));
                let (input, buckets) = call.or_insert_with(|| (doubles([from, to, next_to]), Vec::new()));
                input.put_f64_le(used);
                input.put_slice(&row.0);
                input.put_u16_le(descriptor.len() as u16);
                input.put_slice(descriptor.as_bytes());
                buckets.push([&self.keys.of_tag(tag)[..], bucket.as_bytes()].concat().into());
            }
        }
        let calls = calls.into_iter().map(|(part, (input, buckets))| self.act(part, "carry", input, buckets));
        let outputs = futures_util::future::try_join_all(calls).await?;
        Ok(outputs.iter().any(|output| number(&mut &output[..]).is_ok_and(|news| news > 0)))
    }

    async fn read_former(
        &self,
        series: Series,
        tag: Tag,
        arguments: Vec<Bytes>,
    ) -> Result<String, StoreError> {
        let tag_key = self.keys.of_tag(tag);
        let series_key = [&tag_key[..], format!("u1:{:016x}", series.0).as_bytes()].concat();
        let reply = self.eval(&SCRIPT, vec![tag_key.into(), series_key.into()], arguments).await?;
        Ok(String::from_utf8_lossy(&reply).into_owned())
    }
}
