const form = document.querySelector("form");
const itemList = form.querySelector("ol");
const storageKey = location.pathname;

// Each page load presents the items in a new random order.
const remainingItems = [...itemList.children];
while (remainingItems.length) {
  itemList.append(...remainingItems.splice(Math.floor(Math.random() * remainingItems.length), 1));
}

for (const [name, value] of Object.entries(JSON.parse(localStorage.getItem(storageKey) || "{}"))) {
  if (form.elements[name]) form.elements[name].value = value;
}
form.onchange = () => localStorage.setItem(storageKey, JSON.stringify(Object.fromEntries(new FormData(form))));
form.onreset = () => localStorage.removeItem(storageKey);

form.onsubmit = event => {
  event.preventDefault();
  const {listener, ...ratings} = Object.fromEntries(new FormData(form));
  // The apostrophe keeps a spreadsheet from evaluating the name as a formula.
  const quotedName = '"' + listener.trim().replace(/^[=+\-@]/, "'$&").replaceAll('"', '""') + '"';
  const rows = [form.dataset.header, ...Object.entries(ratings).map(row => [quotedName, ...row])];
  const csvFile = new Blob(["\ufeff" + rows.join("\r\n") + "\r\n"], {type: "text/csv"});
  Object.assign(document.createElement("a"), {href: URL.createObjectURL(csvFile), download: form.dataset.file}).click();
};
