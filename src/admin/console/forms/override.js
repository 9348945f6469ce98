// A descriptor's override: limits of its own, in place of the rule's.

import { descriptorPath, remove, send } from '../core/api.js';
import { h } from '../core/dom.js';
import { writtenLimits } from '../core/limits.js';
import { button } from '../parts/page.js';
import { openForm } from './dialog.js';
import { choice, expiry } from './fields.js';
import { draftOf, limitEditor, limitOf } from './limit-editor.js';

const KINDS = [['limits', 'Limits'], ['unlimited', 'Unlimited'], ['refuse', 'Refuse all']];
const ENFORCEMENTS = [['', 'As the rule'], ['false', 'Enforce'], ['true', 'Shadow only']];
const NEW_LIMIT = { algorithm: 'token_bucket', unit: 'second' };

let lastId = 0;
const newDraft = limit => ({ ...draftOf(limit), id: ++lastId });

/** A limit in force as a rule would write it. The keys that an override inherits are left to follow the rule. */
function asWritten(limit, holder_key) {
  const { name, algorithm, amount, unit, unit_multiplier, burst, counts, time_zone, warn_at, lease, trial } = limit;
  return {
    name, algorithm, unit, unit_multiplier, counts, time_zone, warn_at, lease, holder_key,
    requests_per_unit: amount, max_in_flight: amount,
    burst: burst === amount ? null : burst,
    calendar: time_zone ? true : null,
    trial: trial || null,
    hold_timeout: limit.hold_timeout_seconds && `${limit.hold_timeout_seconds}s`,
  };
}

function kindOf(override) {
  if (writtenLimits(override)?.[0].unlimited) return 'unlimited';
  return override?.rate === 0 ? 'refuse' : 'limits';
}

/** The override's own limits, or else those in force. If it has none to edit, the rule's are the start. */
function draftsOf({ override, explanation: { limits, rule } }) {
  const hasLimits = kindOf(override) === 'limits';
  const inForce = (hasLimits ? limits : rule?.limits ?? []).map(limit => asWritten(limit, rule?.holder_key));
  const written = (hasLimits && writtenLimits(override)) || inForce;
  return (written.length > 0 ? written : [NEW_LIMIT]).map(newDraft);
}

export function openOverrideForm(subject, answer) {
  const { override } = answer;
  const end = expiry(override);
  let kind = kindOf(override);
  let drafts = draftsOf(answer);
  const namesSome = kind === 'limits' && Boolean(writtenLimits(override)) && !override.replace_all;

  const fields = redraw => {
    const changing = change => () => {
      change();
      redraw();
    };
    const editor = (draft, index) => limitEditor(draft, index, {
      redraw, onRemove: drafts.length > 1 && changing(() => (drafts = drafts.toSpliced(index, 1))),
    });
    const radio = ([value, title]) => h('label',
      h('input', { type: 'radio', name: 'kind', value, checked: value === kind, onchange: changing(() => (kind = value)) }),
      title);
    return [
      h('fieldset.switch.whole', h('legend.unseen', 'Kind of override'), KINDS.map(radio)),
      kind === 'limits' && [
        drafts.map(editor),
        h('div.whole', button('Add a limit', changing(() => drafts.push(newDraft(NEW_LIMIT))), { id: 'add-limit' })),
      ],
      end.field(),
      choice('Enforcement', ENFORCEMENTS, { name: 'shadow_mode', value: String(override?.shadow_mode ?? '') }),
    ];
  };
  const limits = () => {
    // The form shows every limit in force, unless it edits an override that names only some.
    const replace_all = !namesSome || undefined;
    if (kind === 'limits') return { rate_limits: drafts.map(limitOf), replace_all };
    return kind === 'unlimited' ? { rate_limit: { unlimited: true } } : { rate: 0 };
  };

  openForm({
    title: override ? 'Change the override' : 'Override the limits', subject, verb: 'Save', fields,
    about: namesSome
      ? 'It changes these limits of exactly this descriptor, whatever its plan or boost. The others stay.'
      : 'It replaces all the limits of exactly this descriptor, whatever its plan or boost.',
    submit: (values, reason) => send('PUT', descriptorPath('limits', subject), {
      ...limits(), ...end.read(values), reason,
      shadow_mode: values.shadow_mode ? values.shadow_mode === 'true' : undefined,
    }),
    done: `The override of ${subject.descriptor} is saved.`,
  });
}

export const openDeleteOverrideForm = subject => openForm({
  title: 'Delete the override', subject, verb: 'Delete', isDangerous: true,
  about: 'The rule applies again, with the plan and boost.',
  submit: (_, reason) => remove(descriptorPath('limits', subject), reason),
  done: `The override of ${subject.descriptor} is deleted.`,
});
