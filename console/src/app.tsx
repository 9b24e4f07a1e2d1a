/** The frame: sign-in, the menu, and the screen that the address names. */

import { LogOut, MapPinOff, Search, SunMoon } from "lucide-preact";
import { Fragment } from "preact";
import { useEffect, useLayoutEffect, useRef, useState } from "preact/hooks";
import { SIGNED_OUT } from "./api/http.ts";
import { currentSession, type Session, signOut } from "./api/session.ts";
import { useAction, useLoad, useStored } from "./lib/hooks.ts";
import { href, mayDiscard, navigate, usePlace } from "./lib/router.ts";
import { rememberFor } from "./lib/remembered.ts";
import { useShortcut } from "./lib/shortcuts.ts";
import { firstScreen, menuFor, SCREENS } from "./screens.ts";
import { openFinder } from "./screens/finder.tsx";
import { Brand, SignIn } from "./screens/sign_in.tsx";
import { Button, IconButton } from "./ui/controls.tsx";
import { Await, Boundary, Empty, Page, Problem } from "./ui/layout.tsx";

export function App() {
  const [theme, setTheme] = useStored("theme", "");
  useLayoutEffect(() => void (document.documentElement.dataset.theme = theme), [theme]);
  function switchTheme() {
    const dark = theme ? theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    setTheme(dark ? "light" : "dark");
  }
  return (
    <Await loaded={useLoad(currentSession, [])}>
      {(session) => <Gate initial={session} switchTheme={switchTheme} />}
    </Await>
  );
}

/** When a session ends by itself the screen stays, covered, so that signing in again loses no work. */
function Gate({ initial, switchTheme }: { initial: Session | null; switchTheme: () => void }) {
  const [session, setSession] = useState(initial), [ended, setEnded] = useState(false);
  useEffect(() => addEventListener(SIGNED_OUT, () => setEnded(true)), []);
  rememberFor(session?.user);
  function signedIn(session: Session) {
    setSession(session);
    setEnded(false);
  }
  async function leave() {
    if (!mayDiscard()) return;
    await signOut();
    setSession(null);
  }
  return (
    <>
      {session && <Shell key={session.user} session={session} switchTheme={switchTheme} leave={leave} />}
      {(!session || ended) && <SignIn returning={session?.user} onSignedIn={signedIn} />}
    </>
  );
}

function Shell({ session, switchTheme, leave }: { session: Session; switchTheme(): void; leave(): unknown }) {
  const { screen, params } = usePlace(), main = useRef<HTMLElement>(null), leaving = useAction();
  const elsewhere = screen === "" && !session.manages;
  const Screen = SCREENS.get(screen) ?? NoSuchScreen;

  useLayoutEffect(() => {
    if (elsewhere) navigate(href(firstScreen(session)), { replace: true });
    scrollTo(0, 0);
    main.current!.focus({ preventScroll: true });
  }, [screen]);

  const find = () => openFinder(menuFor(session), session);
  useShortcut("k", find);

  return (
    <div class="shell">
      <aside class="sidebar">
        <Brand />
        <Button icon={Search} onClick={find}>
          Go to… <kbd>Ctrl K</kbd>
        </Button>
        <nav aria-label="Screens">
          {menuFor(session).map(([group, entries]) => (
            <Fragment key={group}>
              {group && entries.length > 0 && <small>{group}</small>}
              {entries.map(({ path, title, icon: Icon }) => (
                <a
                  key={path}
                  href={href(path)}
                  aria-current={screen.split("/")[0] === path ? "page" : undefined}
                >
                  <Icon size={16} aria-hidden />
                  {title}
                </a>
              ))}
            </Fragment>
          ))}
        </nav>
        <footer>
          <a href={href("account")} title="Your account">{session.user}</a>
          <IconButton label="Switch theme" icon={SunMoon} onClick={switchTheme} />
          <IconButton label="Sign out" icon={LogOut} onClick={() => leaving.run(leave)} />
        </footer>
      </aside>
      <main ref={main} tabIndex={-1}>
        <Problem error={leaving.error} />
        <Boundary
          key={screen}
          fallback={(error) => <Problem error={`This screen failed: ${error.message}`} />}
        >
          {!elsewhere && <Screen params={params} session={session} />}
        </Boundary>
      </main>
      <div class="toasts" role="status" />
    </div>
  );
}

const NoSuchScreen = () => (
  <Page title="Not found">
    <Empty icon={MapPinOff} title="The console has no such screen">Choose one from the menu.</Empty>
  </Page>
);
