// A refused manifest opens with the faulty line selected.
{
  const number = document.querySelector(".selling-excerpt .at-fault")?.dataset.line;
  const editor = document.querySelector("textarea[name=manifest]");
  if (number && editor) {
    const lines = editor.value.split("\n");
    const end = lines.slice(0, number).join("\n").length;
    editor.setSelectionRange(end - lines[number - 1].length, end);
    editor.scrollTop = editor.scrollHeight * ((number - 4) / lines.length);
  }
}
