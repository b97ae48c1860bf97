// A page that shows a secret answers a form. Reloading it should not send that form again.
if (document.querySelector(".account-secret")) history.replaceState(null, "", document.querySelector(".back").href);
