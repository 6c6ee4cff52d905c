package dashboard

import (
	"encoding/base64"
	"net/http"
)

// The notice of a change travels in a cookie, so that no link can put words on the page.
// The address only says which page is to show it.
const noticeCookie = "sqllock_done"

func leaveNotice(w http.ResponseWriter, text string) {
	setNotice(w, base64.RawURLEncoding.EncodeToString([]byte(text)), 30)
}

// takeNotice returns the notice once.
func takeNotice(w http.ResponseWriter, r *http.Request, v *view) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil || v.Get("done") == "" {
		return ""
	}
	setNotice(w, "", -1)
	text, _ := base64.RawURLEncoding.DecodeString(cookie.Value) // or else there is no notice
	return visible(string(text), false)
}

func setNotice(w http.ResponseWriter, value string, seconds int) {
	http.SetCookie(w, &http.Cookie{Name: noticeCookie, Value: value, MaxAge: seconds, HttpOnly: true, SameSite: http.SameSiteStrictMode})
}
