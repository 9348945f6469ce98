//! Finds the header blocks in what a peer sends.
//!
//! Nearly all bytes stay where they were read, and what is left out of a block becomes its frame's padding. Only a block
//! whose `:authority` must change, or that has not arrived whole, is copied, with the rest of its read.

use bytes::{Buf, BytesMut};
use tokio::io::ReadBuf;

use super::frame::{
    CONTINUATION, END_HEADERS, END_STREAM, FLAGS_AT, HEAD_BYTES, HEADERS, Head, MAX_PAYLOAD_BYTES, PADDED,
    PREFACE, PRIORITY,
};
use super::hpack::Table;

/// This bounds what is held. h2 ends the connection at 23 frames, under the listener's limit on headers.
const MAX_FRAMES_OF_BLOCK: usize = 23;
const PRIORITY_BYTES: usize = 5;

pub struct Incoming {
    table: Table,
    /// How many of the next bytes pass unread: the preface, or the rest of a frame that has no headers.
    passing: usize,
    /// The beginning of a frame's head or of a header block.
    held: BytesMut,
    /// What h2 gets before anything more is read.
    ready: BytesMut,
    /// What h2 needs of the latest block.
    needed: Vec<u8>,
    /// That block and the table, if the one left the other as it was. Envoy's calls nearly all have the same block.
    repeated: (Vec<u8>, Option<Table>),
}

/// Why a header block cannot be rewritten.
enum Obstacle {
    Incomplete,
    Malformed,
}

impl Incoming {
    pub fn new() -> Self {
        Self {
            table: Table::default(),
            passing: PREFACE.len(),
            held: BytesMut::new(),
            ready: BytesMut::new(),
            needed: Vec::new(),
            repeated: (Vec::new(), None),
        }
    }

    /// Takes the bytes of one read, and returns how many of them h2 can have where they are. The others will come out
    /// of [`Self::deliver`].
    pub fn receive(&mut self, read: &mut [u8]) -> usize {
        let unchanged = if self.held.is_empty() { self.pass(read) } else { 0 };
        if unchanged < read.len() {
            self.hold(&read[unchanged..]);
        }
        unchanged
    }

    /// Moves bytes that are ready into `buffer`. False if there are none.
    pub fn deliver(&mut self, buffer: &mut ReadBuf<'_>) -> bool {
        if self.ready.is_empty() {
            return false;
        }
        buffer.put_slice(&self.ready.split_to(self.ready.len().min(buffer.remaining())));
        if self.ready.is_empty() {
            // One large block must not cost its memory for the connection's life.
            self.ready = BytesMut::new();
        }
        true
    }

    /// Walks over the frames at the start of `bytes` that can keep their place, and returns their length.
    fn pass(&mut self, bytes: &mut [u8]) -> usize {
        let mut end = self.passing;
        while let Some((head, rest)) = bytes.get(end..).and_then(Head::read) {
            let frame = end..end + HEAD_BYTES + head.length;
            if head.kind == HEADERS {
                let is_simple = head.flags & (END_HEADERS | PADDED | PRIORITY) == END_HEADERS;
                let block = rest.get(..head.length).filter(|_| is_simple && head.length <= MAX_PAYLOAD_BYTES);
                if !block.is_some_and(|block| self.accept(block)) {
                    break;
                }
                shorten(&mut bytes[frame.clone()], &self.needed);
            }
            end = frame.end;
        }
        self.passing = end.saturating_sub(bytes.len());
        end.min(bytes.len())
    }

    fn accept(&mut self, block: &[u8]) -> bool {
        let (before, (repeated, under)) = (self.table, &mut self.repeated);
        if *under == Some(before) && block == repeated {
            return true;
        }
        let is_accepted = self.table.accept(block, &mut self.needed);
        block.clone_into(repeated);
        *under = Some(before).filter(|before| is_accepted && *before == self.table);
        is_accepted
    }

    #[cold]
    fn hold(&mut self, bytes: &[u8]) {
        let mut held = std::mem::take(&mut self.held);
        held.extend_from_slice(bytes);
        loop {
            let unchanged = self.pass(&mut held);
            self.ready.extend_from_slice(&held[..unchanged]);
            held.advance(unchanged);
            if held.is_empty() {
                return;
            }
            match self.rewrite_block(&held) {
                Ok(length) => held.advance(length),
                Err(Obstacle::Incomplete) => return self.held = held,
                // h2 will find the same fault, and end the connection with the right error.
                Err(Obstacle::Malformed) => self.passing = usize::MAX,
            }
        }
    }

    /// Makes the header block at the start of `bytes` ready, and returns the length of the frames that it came in.
    fn rewrite_block(&mut self, bytes: &[u8]) -> Result<usize, Obstacle> {
        let frames = frames_of_block(bytes)?;
        let (first, payload) = frames[0];
        let mut block = without_padding_and_priority(first, payload).ok_or(Obstacle::Malformed)?.to_vec();
        block.extend(frames[1..].iter().flat_map(|(_, payload)| *payload));
        let block = self.table.rewrite(&block).ok_or(Obstacle::Malformed)?;

        let mut head = Head { flags: first.flags & END_STREAM, ..first };
        let mut rest = &block[..];
        while let Some(part) = rest.split_off(..MAX_PAYLOAD_BYTES) {
            self.add_frame(head, part);
            head = Head { kind: CONTINUATION, flags: 0, ..head };
        }
        self.add_frame(Head { flags: head.flags | END_HEADERS, ..head }, rest);
        Ok(frames.iter().map(|(head, _)| HEAD_BYTES + head.length).sum())
    }

    fn add_frame(&mut self, head: Head, payload: &[u8]) {
        Head { length: payload.len(), ..head }.write(&mut self.ready);
        self.ready.extend_from_slice(payload);
    }
}

/// Gives a HEADERS frame with no padding this block, if padding can make up the difference.
fn shorten(frame: &mut [u8], block: &[u8]) {
    if let Some(Ok(padding)) = frame.len().checked_sub(HEAD_BYTES + 1 + block.len()).map(u8::try_from) {
        frame[FLAGS_AT] |= PADDED;
        frame[HEAD_BYTES] = padding;
        let (kept, rest) = frame[HEAD_BYTES + 1..].split_at_mut(block.len());
        kept.copy_from_slice(block);
        rest.fill(0);
    }
}

/// The HEADERS frame at the start of `bytes` and its CONTINUATION frames, each with its payload.
fn frames_of_block(mut bytes: &[u8]) -> Result<Vec<(Head, &[u8])>, Obstacle> {
    let mut frames: Vec<(Head, &[u8])> = Vec::new();
    while frames.last().is_none_or(|(last, _)| last.flags & END_HEADERS == 0) {
        let (head, rest) = Head::read(bytes).ok_or(Obstacle::Incomplete)?;
        let belongs =
            frames.first().is_none_or(|(first, _)| (head.kind, head.stream) == (CONTINUATION, first.stream));
        if !belongs || head.length > MAX_PAYLOAD_BYTES || frames.len() == MAX_FRAMES_OF_BLOCK {
            return Err(Obstacle::Malformed);
        }
        bytes = rest;
        frames.push((head, bytes.split_off(..head.length).ok_or(Obstacle::Incomplete)?));
    }
    Ok(frames)
}

fn without_padding_and_priority(head: Head, mut payload: &[u8]) -> Option<&[u8]> {
    let padding = if head.flags & PADDED == 0 { 0 } else { *payload.split_off_first()? };
    let priority = if head.flags & PRIORITY == 0 { 0 } else { PRIORITY_BYTES };
    payload.get(priority..payload.len().checked_sub(padding.into())?)
}
