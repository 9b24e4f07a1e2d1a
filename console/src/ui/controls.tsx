/** Buttons and labelled form fields. */

import type { LucideIcon } from "lucide-preact";
import type { ButtonHTMLAttributes, ComponentChildren, InputHTMLAttributes } from "preact";
import { useRef } from "preact/hooks";
import { useUniqueId } from "../lib/hooks.ts";

interface ButtonProps extends Omit<ButtonHTMLAttributes, "icon" | "disabled" | "onClick"> {
  kind?: "primary" | "danger" | "quiet";
  icon?: LucideIcon;
  disabled?: boolean;
  /** Each of several quick clicks counts. Otherwise a double click acts once. */
  repeatable?: boolean;
  onClick?: () => unknown;
}

/** A button that is disabled keeps the focus, which the attribute of that name would drop. */
export function Button({ kind, icon: Icon, disabled, repeatable, onClick, children, ...rest }: ButtonProps) {
  function click(event: MouseEvent) {
    if (disabled || (event.detail > 1 && !repeatable)) event.preventDefault();
    else onClick?.();
  }
  return (
    <button type="button" class={`button ${kind ?? ""}`} aria-disabled={!!disabled} onClick={click} {...rest}>
      {Icon && <Icon size={15} aria-hidden />}
      {children}
    </button>
  );
}

export const IconButton = ({ label, ...rest }: ButtonProps & { label: string }) => (
  <Button class="button quiet icon" aria-label={label} title={label} {...rest} />
);

export function FileButton({ onFile, ...rest }: ButtonProps & { onFile: (file: File) => void }) {
  const input = useRef<HTMLInputElement>(null);
  function chosen() {
    const [file] = input.current!.files!;
    input.current!.value = ""; // so that the same file can be chosen again
    if (file) onFile(file);
  }
  return (
    <>
      <Button {...rest} onClick={() => input.current!.click()} />
      <input ref={input} type="file" hidden onChange={chosen} />
    </>
  );
}

interface FieldProps<T> {
  label: string;
  hint?: string;
  /** Only a screen reader gets the label, as the surroundings show it. */
  bare?: boolean;
  value: T | undefined;
  onChange: (value: T) => void;
  disabled?: boolean;
}

type InputProps<T> = FieldProps<T> & Omit<InputHTMLAttributes, keyof FieldProps<T>>;

function Field(
  { label, hint, bare, children }: Pick<FieldProps<never>, "label" | "hint" | "bare"> & {
    children: (links: { id: string; "aria-describedby"?: string }) => ComponentChildren;
  },
) {
  const id = useUniqueId();
  return (
    <div class="field">
      <label for={id} class={bare ? "unseen" : ""}>{label}</label>
      {children({ id, "aria-describedby": hint && `${id}-hint` })}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

export const TextField = (
  { label, hint, bare, value = "", onChange, suggestions, ...rest }: InputProps<string> & {
    suggestions?: string[];
  },
) => (
  <Field label={label} hint={hint} bare={bare}>
    {(links) => (
      <>
        <input
          autocomplete="off"
          spellcheck={false}
          list={suggestions && `${links.id}-list`}
          {...links}
          {...rest}
          value={value}
          onInput={(event) => onChange(event.currentTarget.value)}
        />
        {suggestions && (
          <datalist id={`${links.id}-list`}>
            {suggestions.map((text) => <option key={text} value={text} />)}
          </datalist>
        )}
      </>
    )}
  </Field>
);

/** An empty field is undefined. */
export const NumberField = (
  { label, hint, bare, value, onChange, ...rest }: InputProps<number | undefined>,
) => (
  <Field label={label} hint={hint} bare={bare}>
    {(links) => (
      <input
        type="number"
        {...links}
        {...rest}
        defaultValue={String(value ?? "")}
        onInput={({ currentTarget: input }) => onChange(input.value ? input.valueAsNumber : undefined)}
      />
    )}
  </Field>
);

/** Each option is a value, or a value and its text. */
export type Choices<T extends string> = readonly (T | readonly [T, string])[];

export function SelectField<T extends string>(
  { options, value, onChange, disabled, ...field }: FieldProps<T> & { options: Choices<NoInfer<T>> },
) {
  const pairs = options.map((option) => typeof option === "string" ? [option, option] : option);
  if (value && !pairs.some(([known]) => known === value)) pairs.push([value, value]);
  return (
    <Field {...field}>
      {(links) => (
        <select
          {...links}
          disabled={disabled}
          value={value ?? pairs[0]?.[0]}
          onChange={(event) => onChange(event.currentTarget.value as T)}
        >
          {pairs.map(([value, text]) => <option key={value} value={value}>{text}</option>)}
        </select>
      )}
    </Field>
  );
}

export const CheckField = ({ label, value = false, onChange, disabled }: FieldProps<boolean>) => (
  <label class="check">
    <input
      type="checkbox"
      checked={value}
      disabled={disabled}
      onChange={(event) => onChange(event.currentTarget.checked)}
    />
    {label}
  </label>
);

export function Form(
  { onSubmit, ...rest }: {
    onSubmit: () => void;
    onInput?: () => void;
    class?: string;
    children: ComponentChildren;
  },
) {
  function submit(event: Event) {
    event.preventDefault();
    onSubmit();
  }
  return <form {...rest} onSubmit={submit} />;
}
