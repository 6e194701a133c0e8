package publish

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/oauth"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

const (
	connectTimeout = 10 * time.Second
	tokenReuse     = 30 * time.Second
)

// A secret made with echo or an editor ends in a line break that is no part of it.
func readSecret(what string, value Secret, path string) (string, error) {
	secret := string(value)
	if path != "" {
		what += " file " + path
		data, err := os.ReadFile(path)
		if err != nil {
			return "", fmt.Errorf("the Kafka %s cannot be read: %w", what, errors.Unwrap(err))
		}
		secret = strings.TrimPrefix(string(data), "\ufeff")
	}
	if secret = strings.TrimRight(secret, "\r\n"); strings.TrimSpace(secret) == "" {
		return "", fmt.Errorf("the Kafka %s is empty", what)
	}
	return secret, nil
}

func (s *KafkaSettings) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if s.CAFile != "" {
		pem, err := os.ReadFile(s.CAFile)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			cause := cmp.Or(errors.Unwrap(err), errors.New("expected PEM"))
			return nil, fmt.Errorf("the Kafka CA file %s cannot be used: %w", s.CAFile, cause)
		}
	}
	if s.CertFile != "" {
		pair, err := tls.LoadX509KeyPair(s.CertFile, cmp.Or(s.KeyFile, s.CertFile))
		if err != nil {
			return nil, fmt.Errorf("the Kafka client certificate %s cannot be used: %w", s.CertFile, err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

func (s *KafkaSettings) dialTLS(ctx context.Context, network, address string) (net.Conn, error) {
	config, err := s.tlsConfig()
	if err != nil {
		return nil, err
	}
	dialer := tls.Dialer{NetDialer: &net.Dialer{Timeout: connectTimeout}, Config: config}
	return dialer.DialContext(ctx, network, address)
}

func (s *KafkaSettings) sasl() (sasl.Mechanism, error) {
	if s.SASLMechanism == "OAUTHBEARER" {
		return s.bearer()
	}
	login := func(context.Context) (scram.Auth, error) {
		password, err := readSecret("password", s.Password, s.PasswordFile)
		return scram.Auth{User: s.Username, Pass: password}, err
	}
	_, err := login(context.Background())
	switch s.SASLMechanism {
	case "SCRAM-SHA-256":
		return scram.Sha256(login), err
	case "SCRAM-SHA-512":
		return scram.Sha512(login), err
	}
	return plain.Plain(func(ctx context.Context) (plain.Auth, error) {
		auth, err := login(ctx)
		return plain.Auth{User: auth.User, Pass: auth.Pass}, err
	}), err
}

func (s *KafkaSettings) bearer() (sasl.Mechanism, error) {
	extensions := map[string]string{}
	for pair := range strings.SplitSeq(s.OAuthExtensions, ",") {
		if name, value, ok := strings.Cut(pair, "="); ok {
			extensions[strings.TrimSpace(name)] = strings.TrimSpace(value)
		} else if strings.TrimSpace(pair) != "" {
			return nil, errors.New(prefix + "OAUTH_EXTENSIONS must be NAME=VALUE, separated by commas")
		}
	}
	token := func(context.Context) (string, error) { return readSecret("token", "", s.OAuthTokenFile) }
	_, err := token(context.Background())
	if s.OAuthTokenURL != "" {
		grant := &grant{settings: s}
		token = grant.token
		_, err = grant.secret()
	}
	return oauth.Oauth(func(ctx context.Context) (oauth.Auth, error) {
		text, err := token(ctx)
		return oauth.Auth{Token: strings.TrimSpace(text), Extensions: extensions}, err
	}), err
}

// grant gets tokens with client credentials. A token serves the connections that open soon after it.
type grant struct {
	settings *KafkaSettings
	mu       sync.Mutex
	current  string
	stale    time.Time
}

func (g *grant) secret() (string, error) {
	return readSecret("client secret", g.settings.OAuthClientSecret, g.settings.OAuthClientSecretFile)
}

func (g *grant) token(ctx context.Context) (string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Now().Before(g.stale) {
		return g.current, nil
	}
	secret, err := g.secret()
	if err != nil {
		return "", err
	}
	request := clientcredentials.Config{
		TokenURL:     g.settings.OAuthTokenURL,
		ClientID:     g.settings.OAuthClientID,
		ClientSecret: secret,
		Scopes:       strings.Fields(g.settings.OAuthScope),
		AuthStyle:    oauth2.AuthStyleInHeader,
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	client := &http.Client{Timeout: connectTimeout, CheckRedirect: stay}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, client))
	// A RetrieveError prints the answer's body, which may echo the secret.
	if refusal := new(oauth2.RetrieveError); errors.As(err, &refusal) {
		status := refusal.Response.StatusCode
		return "", fmt.Errorf("the token server gave no token: HTTP %d %.60s", status, refusal.ErrorCode)
	} else if err != nil {
		return "", fmt.Errorf("the token server gave no token: %w", err)
	}
	g.current, g.stale = token.AccessToken, time.Now().Add(min(tokenReuse, time.Until(token.Expiry)/2))
	return g.current, nil
}
