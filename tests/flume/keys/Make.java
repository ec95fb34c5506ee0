// Makes mixed.jceks. Run it here with: java -Djdk.jceks.iterationCount=10000 Make.java

import java.io.FileInputStream;
import java.io.FileOutputStream;
import java.security.KeyStore;
import javax.crypto.SecretKeyFactory;
import javax.crypto.spec.DESKeySpec;
import javax.crypto.spec.SecretKeySpec;

public class Make {
    static SecretKeySpec counting(int length) {
        byte[] bytes = new byte[length];
        for (int i = 0; i < length; i++) bytes[i] = (byte) i;
        return new SecretKeySpec(bytes, "AES");
    }

    public static void main(String[] args) throws Exception {
        char[] password = "store-secret".toCharArray();
        KeyStore tls = KeyStore.getInstance("jks");
        tls.load(new FileInputStream("../../suite/net/stores/trust.jks"), null);
        KeyStore store = KeyStore.getInstance("jceks");
        store.load(null, null);
        store.setCertificateEntry("ca", tls.getCertificate(tls.aliases().nextElement()));
        store.setKeyEntry("key-0", counting(16), password, null);
        store.setKeyEntry("Key-1", counting(32), "own-secret".toCharArray(), null);
        // The provider's own key classes are serialized as another class than SecretKeySpec.
        DESKeySpec des = new DESKeySpec(new byte[] {1, 1, 1, 1, 1, 1, 1, 1});
        store.setKeyEntry("des", SecretKeyFactory.getInstance("DES").generateSecret(des), password, null);
        store.store(new FileOutputStream("mixed.jceks"), password);
    }
}
